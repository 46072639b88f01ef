"""Reading and writing the value of one setting, in YAML and as a Hadoop property."""
