version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    half: {capacity: 50%, maximum-capacity: 50%}
    other: {capacity: 50%}
nodes: [{name: n1}]
steps:
  - submit: {app: a, queue: half}
  - ask: {app: a, count: 20}
  - heartbeat: [n1]
  - expect: {a: {n1: 4}}
  - add-node: {name: n2}
  - heartbeat: [n2]
  - expect: {a: {n1: 4, n2: 4}}
  - lose-node: n1
  - heartbeat: [n2]
  - expect: {a: {n2: 4}}
