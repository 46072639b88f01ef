version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    x: {capacity: {memory: 4GiB, vcores: 4}, maximum-capacity: {memory: 6GiB, vcores: 6}, user-limit-factor: -1}
    y: {capacity: {memory: 12GiB, vcores: 12}, user-limit-factor: -1}
nodes: [{name: n1, resources: {memory: 16GiB, vcores: 16}}]
steps:
  - submit: {app: a, queue: x}
  - ask: {app: a, count: 20}
  - heartbeat: [n1]
  - expect: {a: {n1: 6}}
  - submit: {app: b, queue: y}
  - ask: {app: b, count: 20}
  - finish: {app: a, ask: main, count: 6}
  - heartbeat: [n1]
  - expect: {a: {n1: 4}, b: {n1: 12}}
