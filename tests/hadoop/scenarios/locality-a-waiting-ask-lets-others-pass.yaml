# Updates that `other` uses count as misses for `picky`; those of a full node do not.
version: 1
config:
  defaults: hadoop
  scheduler: {node-locality-delay: 2, rack-locality-additional-delay: 0}
  queues: {default: {capacity: 100%, maximum-am-resource-percent: 1}}
nodes:
  - {name: n1, rack: /r1}
  - {name: n2, rack: /r2, resources: {memory: 1GiB, vcores: 1}}
  - {name: n3, rack: /r2}
steps:
  - submit: {app: picky}
  - submit: {app: other}
  - ask: {app: picky, nodes: [n1]}
  - ask: {app: other, count: 3}
  - heartbeat: [n2, n2, n2, n2, n3]
  - expect: {picky: {}, other: {n2: 1, n3: 1}}
  - heartbeat: [n3]
  - expect: {picky: {n3: 1}, other: {n2: 1, n3: 1}}
