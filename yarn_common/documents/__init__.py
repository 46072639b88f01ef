"""Text and YAML files, and plain data to and from typed records."""
