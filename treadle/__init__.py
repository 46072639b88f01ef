"""The command line, the embedded cluster and the simulator."""
