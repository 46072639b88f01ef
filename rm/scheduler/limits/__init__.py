"""What holds on every node: the checks of a new ask, admission, and the limits of queues, users and rates."""
