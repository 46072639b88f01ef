"""Containers' logs, on the node and as copies at a shared URL."""
