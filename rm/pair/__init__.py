"""A pair of RMs: the election, the one that stands by, and copies of shipped files."""
