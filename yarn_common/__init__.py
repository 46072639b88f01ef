"""What the RM, the NM and the client library share: records, configuration, wire messages, RPC, tokens."""

__version__ = "0.1.0"
