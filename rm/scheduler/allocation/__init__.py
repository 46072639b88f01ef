"""Granting containers: the walk down the queues on a node's update, and what follows from a grant."""
