"""The durable record of applications, tasks, tries and preemptions.

The modules here run on the reactor: they take entries, answer queries, and keep a standby's copy. The file itself is
behind `tables`, which one thread of its own uses.
"""
