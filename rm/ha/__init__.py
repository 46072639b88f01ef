"""High availability: the election, the standby RM, and the store in ZooKeeper that the RMs share."""
