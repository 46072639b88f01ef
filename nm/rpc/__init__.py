"""The NM's calls: its heartbeat to the RM, the service that AMs and clients call, and its HTTP port."""
