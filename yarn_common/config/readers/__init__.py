"""Reading treadle.yaml and Hadoop's XML files into a raw configuration."""
