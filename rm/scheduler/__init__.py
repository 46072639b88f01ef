"""Every scheduling decision, and nothing else."""
