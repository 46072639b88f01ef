"""Writing a configuration out again, as YAML, as XML or as a summary."""
