"""Questions about the whole cluster, which read the lifecycle: the overview, queues' capacities and dry runs."""
