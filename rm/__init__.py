"""The resource manager daemon."""
