"""The daemons' logs and metrics."""
