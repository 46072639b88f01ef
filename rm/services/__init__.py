"""The RM's RPC services. Protobuf messages stop here."""
