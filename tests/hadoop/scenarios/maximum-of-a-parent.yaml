# The parent may use 8 GiB, and `left` half of that.
version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    parent:
      capacity: 25%
      maximum-capacity: 50%
      queues:
        left: {capacity: 50%, maximum-capacity: 50%, user-limit-factor: -1}
        right: {capacity: 50%, user-limit-factor: -1}
    idle: {capacity: 75%}
nodes: [{name: n1, resources: {memory: 16GiB, vcores: 16}}]
steps:
  - submit: {app: l, queue: left}
  - ask: {app: l, count: 20}
  - heartbeat: [n1]
  - expect: {l: {n1: 4}}
  - submit: {app: r, queue: right}
  - ask: {app: r, count: 20}
  - heartbeat: [n1]
  - expect: {l: {n1: 4}, r: {n1: 4}}
  - finish: {app: l}
  - heartbeat: [n1]
  - expect: {r: {n1: 8}}
