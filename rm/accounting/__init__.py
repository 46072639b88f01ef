"""What the RM measures of its own work: counters, use over time, usage by user, and the recorded load."""
