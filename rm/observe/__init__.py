"""What the RM measures of its own work: metrics, use over time, usage by user, and the recorded load."""
