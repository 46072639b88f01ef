"""Fetching, unpacking and caching the files that containers ask for."""
