"""The node's containers, each from its start request to its exit, and the limits that they are held to."""
