version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    capped: {capacity: 25%, maximum-capacity: 50%, user-limit-factor: -1}
    idle: {capacity: 75%}
nodes: [{name: n1}, {name: n2, resources: {memory: 4GiB, vcores: 4}}]
steps:
  - submit: {app: a, queue: capped}
  - ask: {app: a, count: 20}
  - heartbeat: [n2, n1]
  - expect: {a: {n1: 2, n2: 4}}
  - finish: {app: a, ask: main, count: 3, node: n2}
  - heartbeat: [n1]
  - expect: {a: {n1: 5, n2: 1}}
