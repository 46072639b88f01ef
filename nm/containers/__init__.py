"""The node's containers and their states: stopping, suspending and ending them, and checking their limits.

`nm.launch` is what starts one.
"""
