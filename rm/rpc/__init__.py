"""The RM's RPC handlers, a module for each protocol or part of one. They decode a call and hand it to the lifecycle."""
