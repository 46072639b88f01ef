# An ask with no locality gets one container per node update.
version: 1
config:
  defaults: hadoop
  queues: {default: {capacity: 100%}}
nodes: [{name: n1}, {name: n2}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 4}
  - expect: {a: {}}
  - heartbeat: [n1]
  - expect: {a: {n1: 1}}
  - heartbeat: [n2, n1, n1, n1, n2]
  - expect: {a: {n1: 3, n2: 1}}
