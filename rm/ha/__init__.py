"""High availability: the election, the RM that stands by, and the store in ZooKeeper that a pair shares."""
