# The limit is tested before the new container is counted.
version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    x: {capacity: 25%}
    idle: {capacity: 75%}
nodes: [{name: n1, resources: {memory: 16GiB, vcores: 16}}]
steps:
  - submit: {app: a, queue: x}
  - ask: {app: a, count: 20}
  - wait: 2s
  - expect: {a: {n1: 5}}
