"""Readying a launch: its command, and the files and Python environments that are shipped with it."""
