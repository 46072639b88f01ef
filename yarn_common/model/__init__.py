"""The records that the RM, the NM and the library exchange: asks, launches, reports and refusals."""
