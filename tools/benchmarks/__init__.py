"""`tools/benchmark` runs these."""
