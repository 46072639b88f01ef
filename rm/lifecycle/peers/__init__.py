"""The RM's side of its conversations with node managers and application masters."""
