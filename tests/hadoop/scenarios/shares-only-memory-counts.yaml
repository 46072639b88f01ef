# The node has two vcores, and runs eight containers of two each.
version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues: {default: {capacity: 100%}}
nodes: [{name: n1, resources: {memory: 8GiB, vcores: 2}}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 20, resources: {memory: 1GiB, vcores: 2}}
  - heartbeat: [n1]
  - expect: {a: {n1: 8}}
