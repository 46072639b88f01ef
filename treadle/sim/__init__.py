"""Runs the real scheduler in virtual time."""
