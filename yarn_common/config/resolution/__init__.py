"""From what the files say to the model: defaults, inheritance, and the rules that span several settings."""
