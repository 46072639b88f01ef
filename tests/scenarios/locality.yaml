title: node, then rack, then anywhere, by missed heartbeats
early-updates: false
config: {scheduler: {node-locality-delay: 1, rack-locality-additional-delay: 2}}
nodes: [{name: n1, rack: r1}, {name: n2, rack: r1}, {name: n3, rack: r2}, {name: n4, rack: r2}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 3, nodes: [n1], resources: {memory: 8GiB}}
  - heartbeat: [n2, n1]  # A grant starts the count again.
  - expect: {a: {n1: 1}}
  - heartbeat: [n2]
  - expect: {a: {n1: 1}}
  - heartbeat: [n2]
  - expect: {a: {n1: 1, n2: 1}}
  - heartbeat: [n1, n2, n1, n2, n3, n4, n3]  # Full nodes are not misses.
  - expect: {a: {n1: 1, n2: 1}}
  - expect-waiting: {a: [locality, no-room]}
  - heartbeat: [n4]
  - expect: {a: {n1: 1, n2: 1, n4: 1}}
---
title: the wait is at most the number of nodes, and early updates are not misses
nodes: [{name: n1, rack: r1}, {name: n2, rack: r2}]
steps:
  - change-node: {name: n1, draining: true}
  - submit: {app: a}
  - ask: {app: a, nodes: [n1]}
  - says: {a: "it prefers n1, and passes over 1 node for another 2 heartbeats."}
  - heartbeat: [n2, n2]
  - runs: {a: 0}
  - heartbeat: [n2]
  - expect: {a: {n2: 1}}
---
title: an early update goes to the preferred node
early-updates: true
nodes: [{name: n1, rack: r1}, {name: n2, rack: r1}, {name: n3, rack: r2}]
steps:
  - submit: {app: node}
  - ask: {app: node, count: 2, nodes: [n2]}
  - submit: {app: rack}
  - ask: {app: rack, count: 2, racks: [r2]}
  - expect: {node: {n2: 2}, rack: {n3: 2}}
---
title: node, then rack, then anywhere, by seconds
config:
  scheduler:
    {node-locality-delay: 0, rack-locality-additional-delay: 0, node-locality-wait: 3s, rack-locality-additional-wait: 4s}
nodes: [{name: n1, rack: r1}, {name: n2, rack: r1}, {name: n3, rack: r2}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 3, nodes: [n1], resources: {memory: 8GiB}}
  - heartbeat: [n1, n2, n3, n2, n3, n2, n3, n2, n3]
  - says: {a: "for another 3s."}
  - wait: 20s
  - granted-at: {a: [0, 3, 10]}  # The grant on the rack starts the wait again.
---
title: under Hadoop's defaults a small ask leaves its rack at once
early-updates: false
config: {defaults: hadoop, queues: {default: {capacity: 100%}}}
nodes: [{name: n1, rack: r1}, {name: n2, rack: r2}, {name: n3, rack: r2}, {name: n4, rack: r2}]
steps:
  - submit: {app: a}
  - ask: {app: a, nodes: [n1]}
  - heartbeat: [n2]  # One container, times two rows over four nodes, is below one miss.
  - expect: {a: {n2: 1}}
---
title: a strict ask waits for ever, and lets others pass
nodes: [{name: n1, rack: r1}, {name: n2, rack: r1}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 2, nodes: [n1], strict: true, resources: {memory: 8GiB}}
  - ask: {app: a, id: later, priority: 1}
  - wait: 5m
  - expect: {a: {n1: 1, n2: 1}}
  - says: {a: "it is strict about n1, which rules out 1 node."}
  - finish: {app: a, node: n1}
  - heartbeat: all
  - expect: {a: {n1: 1, n2: 1}}
  - expect-waiting: {a: []}
---
title: a strict ask for a rack that is absent says so
nodes: [{name: n1, rack: r1}]
steps:
  - submit: {app: a}
  - ask: {app: a, racks: [r2], strict: true}
  - wait: 1m
  - says: {a: "it is strict about /r2, and no node in the cluster matches."}
  - add-node: {name: n2, rack: r2}
  - heartbeat: all
  - expect: {a: {n2: 1}}
---
title: during a wait the application's later priorities wait too, and other applications do not
nodes: [{name: n1, rack: r1}, {name: n2, rack: r2}]
steps:
  - change-node: {name: n1, draining: true}
  - submit: {app: a}
  - submit: {app: b}
  - ask: {app: a, id: near, nodes: [n1], priority: 1}
  - ask: {app: a, id: later, priority: 2}
  - ask: {app: b}
  - heartbeat: [n2]
  - runs: {a: 0, b: 1}
  - says: {a: "it comes after near, which is waiting for a node that it prefers."}
  - heartbeat: [n2, n2]
  - runs: {a: 2}
