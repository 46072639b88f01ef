"""The resource manager (RM). Its folders are layers, and each imports only those below it.

From the top: `ha` or `standalone`, which keep a `daemon` running; `web` and `rpc`, which take calls; `lifecycle`, which
decides what a call means; and `scheduler`, which decides who gets room.
"""
