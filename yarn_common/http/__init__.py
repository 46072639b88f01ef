"""What the daemons' HTTP ports share: the listener, its guard, and the health probes."""
