# The queue's limit is a quarter of its maximum; a user's, a quarter of its guarantee.
version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    x: {capacity: 50%, maximum-am-resource-percent: 0.25}
    idle: {capacity: 50%}
nodes: [{name: n1, resources: {memory: 16GiB, vcores: 16}}]
steps:
  - submit: {app: a1, queue: x, user: alice}
  - submit: {app: a2, queue: x, user: alice}
  - submit: {app: a3, queue: x, user: alice}
  - submit: {app: b, queue: x, user: bob}
  - ask: {app: a1}
  - ask: {app: a2}
  - ask: {app: a3}
  - ask: {app: b}
  - heartbeat: [n1]
  - expect: {a1: {n1: 1}, a2: {n1: 1}, a3: {}, b: {n1: 1}}
