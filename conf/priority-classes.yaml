# Low and high priority work on the same nodes. Stateless jobs are requeued, and stateful ones suspended.
#
#   treadle up --dir /tmp/c --conf conf/priority-classes.yaml --node-vcores 4 &
#   . /tmp/c/env                       # once it is ready
#   treadle submit --class stateful-lo --vcores 2 -- sleep 600
#   treadle submit --class stateless-lo --vcores 2 -- sleep 600
#   treadle plan --class stateless-hi --vcores 4
#   treadle run --class stateless-hi --vcores 4 -- sleep 5
#   treadle preemptions
#
# docs/users/preemption.md has the rules.
version: 1

queues:
  default:
    capacity: 100%
    default-class: stateless-lo

priority-classes:
  # A stateless task gets TERM, then KILL after its grace, and later runs again from the start.
  stateless-lo: {priority: 1, when-preempted: requeue, grace: 10s}
  stateless-hi: {priority: 5, when-preempted: requeue, grace: 10s}

  # A stateful task is stopped where it is, and goes on when there is room. That frees its vcores, not its memory.
  # Stateful jobs wait for stateless children of their own level. The maximum share leaves room for those:
  # without it, parents can fill the cluster and wait for ever.
  stateful-lo: {priority: 1, when-preempted: suspend, maximum-share: 60%}
  stateful-hi: {priority: 5, when-preempted: suspend, maximum-share: 60%}
