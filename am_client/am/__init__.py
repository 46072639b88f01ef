"""An application master's side of the conversation with the RM. `Master` is the way in."""
