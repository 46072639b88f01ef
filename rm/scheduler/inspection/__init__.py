"""Reading the books without changing them: why a request waits, queue reports, and the self-check."""
