"""Plays nodes and AMs to any RM that speaks Hadoop's protocol. No container is ever launched."""
