"""The RM over HTTP: Hadoop's REST API, the metrics and the web UI."""
