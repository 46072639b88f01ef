"""Reading what containers left: their logs and their outputs."""
