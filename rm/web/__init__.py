"""The RM over HTTP."""
