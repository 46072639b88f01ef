"""The chaos run: real daemons on hosts that are network namespaces, and faults at random."""
