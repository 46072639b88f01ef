# Hadoop notes that a user is active only as they ask. It misses bob, and holds him to the 25% floor.
version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues: {default: {capacity: 100%, minimum-user-limit-percent: 25}}
nodes: [{name: n1}]
steps:
  - submit: {app: a, user: alice}
  - submit: {app: b, user: bob}
  - ask: {app: b, count: 8}
  - finish: {app: a}
  - heartbeat: [n1]
  - expect: {b: {n1: 8}}
