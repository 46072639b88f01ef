"""Protobuf messages, their framing, the table of methods, and conversion between messages and records."""
