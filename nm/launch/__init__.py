"""Where a container starts: `launcher` goes through the list in `steps`, and then spawns the command.

The other modules hold what a launch leaves behind: the work folder with its script, the wrapper and the processes
beneath it, and the state file from which a restarted NM adopts them.
"""
