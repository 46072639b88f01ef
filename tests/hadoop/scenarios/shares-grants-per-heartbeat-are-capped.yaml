# With the off-switch limit lifted, the limit on all grants in one node update applies.
version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100, maximum-container-assignments: 3}
  queues: {default: {capacity: 100%}}
nodes: [{name: n1}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 20}
  - heartbeat: [n1]
  - expect: {a: {n1: 3}}
  - heartbeat: [n1, n1]
  - expect: {a: {n1: 8}}
