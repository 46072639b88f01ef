"""Protobuf messages, the table of methods, and conversion between messages and records."""
