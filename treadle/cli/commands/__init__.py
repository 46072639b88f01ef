"""The commands, a module for each group. A module's `add_<command>` declares the arguments and what to call."""
