"""Finding the cluster, and the calls to its RM and its NMs, be they Treadle's or Hadoop's."""
