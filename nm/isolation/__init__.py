"""What keeps containers apart: cgroups, GPUs and accounts."""
