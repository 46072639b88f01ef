"""Who is calling: the keys, the issued tokens, and the gate that checks them."""
