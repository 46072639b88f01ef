# What `idle` leaves goes to its sibling, not to the other half of the tree.
version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    team:
      capacity: 50%
      queues:
        busy: {capacity: 25%, user-limit-factor: -1}
        idle: {capacity: 75%}
    other: {capacity: 50%, user-limit-factor: -1}
nodes: [{name: n1}]
steps:
  - submit: {app: b, queue: busy}
  - submit: {app: o, queue: other}
  - ask: {app: b, count: 20}
  - ask: {app: o, count: 20}
  - heartbeat: [n1]
  - expect: {b: {n1: 4}, o: {n1: 4}}
