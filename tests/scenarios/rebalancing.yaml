config:
  preemption: {rebalance-interval: 10s, rebalance-budget: 2, grace: 0s}
  priority-classes: {fixed: {when-preempted: never}, stateful: {when-preempted: suspend}, young: {minimum-run-time: 1h}}
---
title: rebalancing is off by default
config: {preemption: {}}
nodes: {count: 2}
steps:
  - start: {app: a}
  - change-node: {name: n1, taints: ["closed:NoSchedule"]}
  - wait: 10m
  - expect: {a: {n1: 1}}
---
title: work leaves a tainted node within the budget, once there is a better place
nodes: [{name: n1}]
steps:
  - start: {app: a, count: 3}
  - change-node: {name: n1, taints: ["closed:NoSchedule"]}
  - wait: 15s
  - add-node: {name: n2}
  - wait: 1m
  - preempted-at: {a: [20, 20, 30]}
  - expect: {a: {n2: 3}}
  - told: {a: "Preempted to rebalance the cluster: it does not tolerate its node's taint."}
---
title: a spread is mended with the fewest moves
nodes: [{name: a, labels: {zone: a}}]
steps:
  - start: {app: web, count: 7, spread: [{scope: zone}]}
  - add-node: {name: b, labels: {zone: b}}
  - wait: 2m
  - expect: {web: {a: 4, b: 3}}
  - preempted-at: {web: [10, 10, 20]}
---
title: work follows what it is drawn to
nodes: {count: 2}
steps:
  - start: {app: db, tags: [db], nodes: [n1], strict: true}
  - start: {app: web, constraints: [{tags: [db], min: 1, among: all}]}
  - finish: {app: db}
  - start: {app: db2, tags: [db], nodes: [n2], strict: true}
  - wait: 1m
  - expect: {web: {n2: 1}}
  - preempted-at: {web: [10]}
---
title: of two that have come to share a zone, one moves
nodes: [{name: n1, labels: {zone: a}}, {name: n2, labels: {zone: b}}, {name: n3, labels: {zone: c}}]
steps:
  - start: {app: web, count: 2, anti-affinity: zone}
  - change-node: {name: n2, labels: {zone: a}}
  - wait: 1m
  - expect: {web: {n1: 1, n3: 1}}
  - preempted-at: {web: [10]}
---
title: work that keeps a held ask from its node moves
nodes: {count: 2, resources: {memory: 4GiB, vcores: 4}}
steps:
  - start: {app: one, nodes: [n1]}
  - start: {app: two, nodes: [n2], size: 2}
  - start: {app: big, size: 4}
  - start: {app: small}
  - wait: 1m
  - expect: {big: {n1: 1}, one: {n2: 1}}
  - preempted-at: {one: [10], two: []}
---
title: only work that can be requeued by itself is moved
nodes: [{name: n1}]
steps:
  - start: {app: fixed, class: fixed}
  - start: {app: stateful, class: stateful}
  - start: {app: young, class: young}
  - start: {app: gang, count: 2, gang: true}
  - start: {app: am, am: {}, count: 0}
  - start: {app: pinned, nodes: [n1], strict: true}
  - change-node: {name: n1, taints: ["closed:NoSchedule"]}
  - add-node: {name: n2}
  - wait: 1m
  - victims: {fixed: [], stateful: [], young: [], gang: [], am: [], pinned: []}
---
title: a moved container gets the better place, not an ask that comes during its grace
config: {preemption: {rebalance-interval: 10s, grace: 5s}}
nodes: [{name: n1, resources: {memory: 1GiB, vcores: 1}}]
steps:
  - start: {app: a}
  - change-node: {name: n1, taints: ["closed:NoSchedule"]}
  - add-node: {name: n2, resources: {memory: 1GiB, vcores: 1}}
  - wait: 12s
  - start: {app: other}
  - wait: 1m
  - expect: {a: {n2: 1}}
---
title: nothing moves in a queue with disable-preemption
config: {queues: {default: {disable-preemption: true}}}
nodes: {count: 2}
steps:
  - start: {app: a}
  - change-node: {name: n1, taints: ["closed:NoSchedule"]}
  - wait: 1m
  - victims: {a: []}
---
title: nothing moves for a held ask that what cannot move would still keep from its node
nodes: [{name: n1, resources: {memory: 4GiB, vcores: 4}}, {name: n2, resources: {memory: 2GiB, vcores: 2}}]
steps:
  - start: {app: fixed, class: fixed, nodes: [n1], strict: true}
  - start: {app: movable, count: 2, prefer: node=n1}
  - start: {app: big, size: 4}
  - start: {app: small, select: nowhere}
  - wait: 1m
  - holds: {big: [n1]}
  - victims: {movable: []}
---
title: nothing moves for a held ask unless all that must move has a place to go
nodes: [{name: n1, resources: {memory: 4GiB, vcores: 4}}, {name: n2, resources: {memory: 1GiB, vcores: 1}}]
steps:
  - start: {app: movable, count: 2, prefer: node=n1}
  - start: {app: big, size: 4}
  - start: {app: small, select: nowhere}
  - wait: 1m
  - holds: {big: [n1]}
  - victims: {movable: []}
