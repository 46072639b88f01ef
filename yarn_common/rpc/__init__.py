"""Hadoop IPC version 9: sans-IO connections, and their drivers for Twisted and for plain sockets."""
