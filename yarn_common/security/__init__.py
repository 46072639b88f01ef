"""Who a caller is and how that is proved: tokens, the cluster secret, SASL and TLS."""
