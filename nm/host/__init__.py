"""The machine that the NM runs on: its folders, accounts, capacity, ports and health."""
