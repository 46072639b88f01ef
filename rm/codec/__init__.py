"""Protobuf messages to and from the RM's own records, where only the RM needs the conversion."""
