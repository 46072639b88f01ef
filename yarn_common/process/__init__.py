"""Running a daemon as a process: its reactor, its signals, its threads and the garbage collector."""
