version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    x: {capacity: 25%, maximum-am-resource-percent: 1}
    idle: {capacity: 75%}
nodes: [{name: n1, resources: {memory: 16GiB, vcores: 16}}]
steps:
  - submit: {app: a1, queue: x, user: alice}
  - submit: {app: a2, queue: x, user: alice}
  - submit: {app: b, queue: x, user: bob}
  - ask: {app: a1, count: 3}
  - ask: {app: a2, count: 20}
  - ask: {app: b, count: 20}
  - heartbeat: [n1]
  - expect: {a1: {n1: 3}, a2: {n1: 2}, b: {n1: 5}}
