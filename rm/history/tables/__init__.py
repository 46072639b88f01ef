"""The record's SQLite file: its format, how entries are merged into it, its queries and its pruning. All of it blocks.

Entries may be merged in any order and any number of times, with the same result. So a crash, a repeated call and
copying between two RMs all need the same code.
"""
