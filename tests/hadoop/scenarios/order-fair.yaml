# The application that holds the least goes next.
version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues: {default: {capacity: 100%, maximum-am-resource-percent: 1, ordering-policy: fair}}
nodes: [{name: n1}, {name: n2}]
steps:
  - submit: {app: old}
  - ask: {app: old, count: 20}
  - heartbeat: [n1]
  - finish: {app: old, ask: main, count: 4}
  - submit: {app: young}
  - ask: {app: young, count: 20}
  - heartbeat: [n2]
  - expect: {old: {n1: 4, n2: 2}, young: {n2: 6}}
