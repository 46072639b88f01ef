"""Whether a container or a gang may go on a node, which node is best, and when room will be free."""
