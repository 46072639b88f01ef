version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    double: {capacity: 25%, user-limit-factor: 2}
    half: {capacity: 75%, user-limit-factor: 0.5}
nodes: [{name: n1, resources: {memory: 32GiB, vcores: 32}}]
steps:
  - submit: {app: d, queue: double}
  - ask: {app: d, count: 40}
  - heartbeat: [n1]
  - expect: {d: {n1: 17}}
  - submit: {app: h, queue: half}
  - ask: {app: h, count: 40}
  - heartbeat: [n1]
  - expect: {d: {n1: 17}, h: {n1: 13}}
