"""The keys that sign tokens, and the list of the tokens that operators have issued."""
