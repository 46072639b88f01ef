# As in Hadoop, a user's limit is tested before the new container is added, so a user may end up one over.
title: the user limit factor multiplies the guarantee
config: {queues: {a: {capacity: 25%, user-limit-factor: 2}, b: {capacity: 75%}}}
nodes: [{name: n1}]
steps:
  - submit: {app: one, queue: a, user: ann}
  - submit: {app: two, queue: a, user: ann}
  - ask: {app: one, count: 3}
  - heartbeat: all
  - ask: {app: two, count: 8}
  - heartbeat: all
  - runs: {one: 3, two: 2}
  - expect-waiting: {two: [user-limit]}
  - says: {two: "user ann uses 5GiB, which is above their limit of 4GiB in this queue."}
  - submit: {app: other, queue: a, user: bob}
  - ask: {app: other, count: 8}
  - heartbeat: all
  - runs: {other: 3}
---
title: three users share a queue evenly
config: {queues: {default: {minimum-user-limit-percent: 25}}}
steps:
  - submit: {app: a, user: ann}
  - submit: {app: b, user: bob}
  - submit: {app: c, user: cy}
  - ask: {app: a, count: 12}
  - ask: {app: b, count: 12}
  - ask: {app: c, count: 12}
  - add-node: {name: n1, resources: {memory: 12GiB, vcores: 12}}
  - heartbeat: all
  - runs: {a: 4, b: 4, c: 4}
---
title: a user's weight multiplies the limit
config: {queues: {default: {minimum-user-limit-percent: 25, user-weights: {bob: 2}}}}
steps:
  - submit: {app: a, user: ann}
  - submit: {app: b, user: bob}
  - ask: {app: a, count: 12}
  - ask: {app: b, count: 12}
  - add-node: {name: n1, resources: {memory: 12GiB, vcores: 12}}
  - heartbeat: all
  - runs: {a: 4, b: 8}
---
title: freed room goes to a second user, up to half
config: {queues: {default: {minimum-user-limit-percent: 50}}}
nodes: [{name: n1, resources: {memory: 20GiB, vcores: 20}}]
steps:
  - submit: {app: week, user: ann}
  - submit: {app: second, user: bob}  # It does not count until it asks.
  - ask: {app: week, count: 100}
  - heartbeat: all
  - runs: {week: 20}
  - ask: {app: second, count: 10}
  - finish: {app: week, count: 4}
  - heartbeat: all
  - runs: {week: 16, second: 4}
  - finish: {app: week, count: 5}
  - heartbeat: all
  - runs: {week: 11, second: 9}  # Half, and the one container over.
---
title: a user limit lifts when the other user stops asking
config: {queues: {default: {minimum-user-limit-percent: 25}}}
nodes: [{name: n1}]
steps:
  - submit: {app: a, user: ann}
  - submit: {app: b, user: bob}
  - ask: {app: b, select: nowhere}
  - ask: {app: a, count: 8}
  - heartbeat: all
  - runs: {a: 3}
  - ask: {app: b, count: 0}
  - heartbeat: all
  - runs: {a: 8}
---
title: AMs fill half of a queue, and a smaller one passes
nodes: [{name: n1}]
steps:
  - submit: {app: a, am: {memory: 3GiB}}
  - submit: {app: b, am: {memory: 2GiB}}
  - submit: {app: c, am: {memory: 1GiB}}
  - submit: {app: unmanaged}
  - ask: {app: unmanaged}
  - heartbeat: all
  - runs: {a: 1, b: 0, c: 1, unmanaged: 1}
  - expect-waiting: {b: [am-limit]}
  - says: {b: "use 4GiB of the 4GiB allowed, and this one needs 2GiB"}
  - finish: {app: a}
  - heartbeat: all
  - runs: {b: 1}
---
title: one AM always starts, and the limit grows with the cluster
nodes: [{name: n1}]
steps:
  - submit: {app: a, am: {memory: 6GiB}}
  - submit: {app: b, am: {memory: 1GiB}}
  - heartbeat: all
  - runs: {a: 1, b: 0}
  - add-node: {name: n2}
  - heartbeat: all
  - runs: {b: 1}
---
title: applications past max-parallel-apps wait, and past maximum-applications are rejected
config: {queues: {default: {max-parallel-apps: 1, maximum-applications: 2}}}
nodes: [{name: n1}]
steps:
  - submit: {app: a, am: {}}
  - submit: {app: b, am: {}}
  - submit: {app: c, am: {}}
  - heartbeat: all
  - told: {c: "rejected: Queue root.default already has its limit of 2 applications"}
  - expect-waiting: {b: [app-limit]}
  - says: {b: "runs 1 of the 1 applications allowed at once"}
  - finish: {app: a}
  - heartbeat: all
  - runs: {b: 1}
---
title: on an empty cluster a job waits and says so
steps:
  - submit: {app: a, am: {}}
  - ask: {app: a, count: 2}
  - wait: 5s
  - expect-waiting: {a: [no-nodes]}
  - says: {a: "there are no nodes"}
  - add-node: {name: n1}
  - wait: 2s
  - runs: {a: 3}
---
title: a second job on an empty cluster is also told that there are no nodes
steps:
  - submit: {app: a, am: {}}
  - submit: {app: b, am: {}}
  - says: {b: "there are no nodes"}
---
title: an ask above the largest node is refused, never shrunk
nodes: [{name: n1, resources: {memory: 8GiB, vcores: 8, gpu: 4}}]
steps:
  - submit: {app: a}
  - ask: {app: a, resources: {gpu: 5}}
  - submit: {app: am, am: {memory: 9GiB}}
  - wait: 1s
  - told:
      a: "rejected: The ask is for 5 gpu in one container, but the largest node has 4 gpu."
      am: "rejected: The ask is for 9GiB of memory in one container, but the largest node has 8GiB."
  - runs: {a: 0}
  - expect-waiting: {a: []}
---
title: an ask above a configured maximum is refused even with no nodes
config: {scheduler: {maximum-allocation-mb: 4GiB}, queues: {a: {}, b: {maximum-allocation: {memory: 2GiB}}}}
steps:
  - submit: {app: a, queue: a}
  - submit: {app: b, queue: b}
  - ask: {app: a, resources: {memory: 5GiB}}
  - ask: {app: b, resources: {memory: 3GiB}}
  - told: {a: "rejected: The ask is for 5GiB", b: "rejected: The ask is for 3GiB"}
---
title: an ask waits for a large node that was once seen
nodes: [{name: small}, {name: large, resources: {memory: 64GiB, vcores: 8}}]
steps:
  - lose-node: large
  - submit: {app: a}
  - ask: {app: a, resources: {memory: 32GiB}}
  - wait: 1s
  - expect-waiting: {a: [no-room]}
  - add-node: {name: large, resources: {memory: 64GiB, vcores: 8}}
  - heartbeat: all
  - expect: {a: {large: 1}}
---
title: each node is counted under its own cause
nodes: [{name: full}, {name: draining}, {name: apart, partition: gpu}]
config: {queues: {default: {accessible-node-labels: []}}}
steps:
  - change-node: {name: draining, draining: true}
  - submit: {app: filler}
  - ask: {app: filler, resources: {memory: 5GiB}}
  - heartbeat: all
  - submit: {app: a}
  - ask: {app: a, resources: {memory: 4GiB}}
  - heartbeat: all
  - says: {a: "1 node is draining."}
  - says: {a: "it runs in the default partition, which leaves out 1 node."}
  - says: {a: "4GiB is not free on 1 node; the most that is free on one is 3GiB."}
  - change-node: {name: draining, draining: false}
  - heartbeat: all
  - expect: {a: {draining: 1}}
---
title: within gives one notice, and the ask stays
nodes: {count: 3}
steps:
  - submit: {app: a}
  - ask: {app: a, count: 4, anti-affinity: node, within: 2.5s}
  - submit: {app: met}
  - ask: {app: met, within: 2.5s}
  - wait: 10s
  - unmet-at: {a: [2.5], met: []}
  - told: {a: "anti-affinity: at most one of its containers may run per node, which blocks 3 nodes."}
  - add-node: {name: n4}
  - heartbeat: all
  - runs: {a: 4}
---
title: an ask that is withdrawn gets no notice
steps:
  - submit: {app: a}
  - ask: {app: a, within: 5s}
  - wait: 2s
  - ask: {app: a, count: 0}
  - wait: 10s
  - unmet-at: {a: []}
---
title: an ask that fits is waiting for its turn
early-updates: false
nodes: {count: 2}
steps:
  - submit: {app: a}
  - ask: {app: a}
  - expect-waiting: {a: [turn]}
  - says: {a: "it fits on 2 nodes"}
---
title: under Hadoop's defaults a heartbeat grants one container, rounded up, and vcores do not count
early-updates: false
config: {defaults: hadoop, queues: {default: {capacity: 100%}}}
nodes: [{name: n1, resources: {memory: 8GiB, vcores: 4}}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 8, resources: {memory: 1500, vcores: 2}}
  - heartbeat: [n1]
  - runs: {a: 1}
  - wait: 10s
  - runs: {a: 4}
  - says: {a: "4 containers of 2GiB"}
---
title: under Hadoop's defaults a lone user stops at the guarantee, and containers at 8GiB and 4 vcores
config: {defaults: hadoop, queues: {a: {capacity: 25%}, b: {capacity: 75%}}}
nodes: [{name: n1, resources: {memory: 16GiB, vcores: 16}}]
steps:
  - submit: {app: a, queue: a}
  - ask: {app: a, count: 16}
  - submit: {app: memory, queue: b}
  - ask: {app: memory, resources: {memory: 9GiB}}
  - submit: {app: cores, queue: b}
  - ask: {app: cores, resources: {vcores: 5}}
  - wait: 20s
  - runs: {a: 5}
  - expect-waiting: {a: [user-limit]}
  - told: {memory: "rejected: The ask is for 9GiB", cores: "rejected: The ask is for 5 vcores"}
---
title: under Hadoop's defaults AMs get a tenth, and an unmanaged one counts
config: {defaults: hadoop, queues: {default: {capacity: 100%}}}
nodes: [{name: n1, resources: {memory: 20GiB, vcores: 20}}]
steps:
  - submit: {app: unmanaged}
  - submit: {app: a, am: {}}
  - submit: {app: b, am: {}}
  - wait: 5s
  - runs: {a: 1, b: 0}
  - expect-waiting: {b: [am-limit]}
