"""The lives of applications, containers, nodes and AMs, with no I/O. `Manager` joins them to the scheduler."""
