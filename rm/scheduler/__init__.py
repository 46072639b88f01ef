"""Every scheduling decision, with no I/O, clock or random source. `api.Scheduler` is the way in."""
