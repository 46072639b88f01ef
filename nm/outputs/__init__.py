"""Containers' outputs: taking them from a work folder, keeping them apart from the logs, and reading them out."""
