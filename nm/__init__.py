"""The node manager (NM), which runs containers on one host. Its folders are layers, and each imports only those below
it.
"""
