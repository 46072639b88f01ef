"""Taking room back, in the order of its steps.

`review` decides when preemption is considered. `selection` chooses the victims, among those that `eligibility` allows.
`reprieve` lets off those that turn out not to be needed, and `evictions` carries it out. `rebalance` moves containers
that are badly placed.
"""
