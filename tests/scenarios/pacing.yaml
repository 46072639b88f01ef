title: the cluster's rate limit gives a burst, then a steady rate
config: {scheduler: {rate-limit: 1, rate-limit-burst: 3}}
nodes: [{name: n1}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 5}
  - heartbeat: all
  - expect-waiting: {a: [rate-limit]}
  - says: {a: "the rate limit of the cluster allows it in 1s."}
  - wait: 1m
  - granted-at: {a: [0, 0, 0, 1, 2]}
  - finish: {app: a, ask: main}
  - ask: {app: a, count: 5}
  - heartbeat: all
  - runs: {a: 3}  # An idle minute saves up no more than the burst.
---
title: a queue's rate limit covers the queues below it and no others
config: {queues: {p: {rate-limit: 2, queues: {a: {}, b: {}}}, c: {}}}
steps:
  - submit: {app: a, queue: a}
  - submit: {app: b, queue: b}
  - submit: {app: c, queue: c}
  - ask: {app: a, count: 4}
  - ask: {app: b, count: 4}
  - ask: {app: c, count: 4}
  - add-node: {name: n1}
  - heartbeat: all
  - runs: {a: 1, b: 1, c: 4}
  - says: {a: "the rate limit of queue root.p"}
  - wait: 1s
  - runs: {a: 2, b: 2}
---
title: a resource rate limit counts each resource's share of the partition
config: {scheduler: {resource-rate-limit: 0.25, resource-rate-limit-burst: 0.5}}
nodes: [{name: n1, resources: {memory: 64GiB, vcores: 8}}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 4, resources: {vcores: 2}}
  - heartbeat: all
  - wait: 5s
  - granted-at: {a: [0, 0, 1, 2]}
---
title: a gang waits for enough tokens
config: {scheduler: {rate-limit: 100, rate-limit-burst: 1000}}
nodes: [{name: n1, resources: {memory: 2TiB, vcores: 2048}}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 800}
  - heartbeat: all
  - submit: {app: g}
  - ask: {app: g, count: 300, gang: true}
  - heartbeat: all
  - expect-waiting: {g: [rate-limit]}
  - wait: 1s
  - runs: {g: 300}
---
title: a gang bigger than the burst starts on credit, which later work repays
config: {scheduler: {rate-limit: 1, rate-limit-burst: 2}}
nodes: [{name: n1}]
steps:
  - submit: {app: g}
  - ask: {app: g, count: 5, gang: true}
  - submit: {app: a}
  - ask: {app: a}
  - heartbeat: all
  - wait: 10s
  - granted-at: {g: [0, 0, 0, 0, 0], a: [4]}
---
title: small asks behind a gang do not take its tokens for ever
config: {scheduler: {rate-limit: 1, rate-limit-burst: 3}}
nodes: [{name: n1}]
steps:
  - submit: {app: g}
  - submit: {app: small}
  - ask: {app: small, count: 1000, time-limit: 1s}
  - heartbeat: all
  - ask: {app: g, count: 3, gang: true}
  - wait: 1m
  - runs: {g: 3}
---
title: one node update grants no more than its limit, but a whole gang
early-updates: false
config: {scheduler: {maximum-container-assignments: 2}}
nodes: [{name: n1}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 3}
  - heartbeat: [n1]
  - runs: {a: 2}
  - submit: {app: g}
  - ask: {app: g, count: 5, gang: true}
  - heartbeat: [n1]
  - runs: {a: 3, g: 5}
---
title: without multiple assignments a node update grants one
early-updates: false
config: {scheduler: {multiple-assignments-enabled: false}}
nodes: [{name: n1}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 3, nodes: [n1]}
  - wait: 5s
  - granted-at: {a: [1, 2, 3]}
---
title: a node takes only so many grants that are not yet launched
early-updates: false
config: {scheduler: {maximum-unlaunched-per-node: 2}}
nodes: [{name: n1}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 5}
  - wait: 5s
  - granted-at: {a: [1, 1, 2, 2, 3]}
---
title: a gang bigger than the limit on unlaunched grants still starts
config: {scheduler: {maximum-unlaunched-per-node: 2}}
nodes: [{name: n1}]
steps:
  - submit: {app: g}
  - ask: {app: g, count: 3, gang: true}
  - wait: 5s
  - runs: {g: 3}
