"""Submit applications to a cluster, and write application masters."""
