"""What the RM keeps on disk. All of it blocks, so the daemon calls it from a thread."""
