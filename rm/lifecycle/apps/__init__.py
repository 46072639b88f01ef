"""Applications, their attempts and their containers, from submission until they are forgotten."""
