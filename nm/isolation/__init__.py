"""What keeps containers apart and measures them: cgroups and GPUs."""
