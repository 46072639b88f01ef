# Hadoop rounds each resource by itself, here to 6 GiB and 5 vcores, and the sixth vcore stops the user.
version: 1
config:
  defaults: hadoop
  scheduler: {resource-calculator: dominant, maximum-offswitch-assignments: 100}
  queues:
    x: {capacity: 87.5%, user-limit-factor: 0.5}
    idle: {capacity: 12.5%}
nodes: [{name: n1, resources: {memory: 12GiB, vcores: 12}}]
steps:
  - submit: {app: a, queue: x}
  - ask: {app: a, count: 12}
  - heartbeat: [n1]
  - expect: {a: {n1: 7}}
