"""The node manager daemon."""
