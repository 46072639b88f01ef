"""The RM's durable state: a journal with no I/O, and the thread that writes it to SQLite or another store."""
