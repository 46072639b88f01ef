"""Starting a container's command and following its processes, so that they outlive a restart of the NM."""
