"""What the commands share: their flags, and their ways of printing."""
