"""The web UI: files that need no build step, and the routes that they read. Those routes are not a public interface."""
