version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  root: {partitions: {gpu: {capacity: 100%}}}
  queues:
    x: {capacity: 75%, user-limit-factor: -1, partitions: {gpu: {capacity: 25%, maximum-capacity: 50%}}}
    y: {capacity: 25%, user-limit-factor: -1, partitions: {gpu: {capacity: 75%}}}
nodes: [{name: n1}, {name: g1, partition: gpu}]
steps:
  - submit: {app: a, queue: x}
  - submit: {app: b, queue: y}
  - ask: {app: a, count: 12, partition: gpu}
  - ask: {app: b, count: 12, partition: gpu}
  - wait: 1s
  - expect: {a: {g1: 2}, b: {g1: 6}}
  - finish: {app: b}
  - wait: 1s
  - expect: {a: {g1: 4}}
