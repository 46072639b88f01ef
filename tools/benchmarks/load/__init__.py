"""Simulates nodes and AMs against any RM that speaks Hadoop's protocol. No container is ever launched."""
