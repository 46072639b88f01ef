"""Granting containers. `assign` walks down the queues on a node's update, and lets an ask wait for a better node.

`held_starts` starts gangs and what has room held, and `grants` does all that follows from a grant or a release.
"""
