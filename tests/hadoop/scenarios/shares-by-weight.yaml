version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    x: {capacity: 1w, user-limit-factor: -1}
    y: {capacity: 2w, user-limit-factor: -1}
    z: {capacity: 5w, user-limit-factor: -1}
nodes: [{name: n1, resources: {memory: 16GiB, vcores: 16}}]
steps:
  - submit: {app: a, queue: x}
  - submit: {app: b, queue: y}
  - submit: {app: c, queue: z}
  - ask: {app: a, count: 20}
  - ask: {app: b, count: 20}
  - ask: {app: c, count: 20}
  - heartbeat: [n1]
  - expect: {a: {n1: 2}, b: {n1: 4}, c: {n1: 10}}
