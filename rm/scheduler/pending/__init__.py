"""Requests that wait: their order of service, what wakes them, and the room that is held for them."""
