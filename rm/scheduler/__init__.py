"""Every scheduling decision, with no I/O, clock or random source. `api.Scheduler` is the way in.

The folders are layers, and each imports only those below it: updates and inspection, allocation, preemption, pending,
placement, limits, state, structures.

From an ask to its grant:
- `limits.validation.check` refuses what can never run, and rounds sizes up.
- `pending.requests.apply` restates the application's ResourceRequest.
- `pending.ask_groups.enqueue` puts that in an ask group, once `limits.admission` has activated the application.
- `allocation.assign.update` walks the queues on a node's update, down to the first ask group.
- `limits.headroom` and `placement.filters` say whether the limits and the node allow a container.
- `allocation.grants.grant` enters it in `state.ledger`, and a Grant goes out in the Outcome.

What is refused is parked by `pending.wakeups` until the answer can change. It may get room held (`pending.holds`), or
have victims chosen for it (`preemption.selection`). A wait for locality ends in `state.locality.Locality.allowed`.
"""
