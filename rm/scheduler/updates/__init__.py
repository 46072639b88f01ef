"""Changes from outside: nodes that come and go, adopted containers, moved applications and reloads."""
