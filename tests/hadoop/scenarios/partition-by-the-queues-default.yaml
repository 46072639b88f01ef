version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  root: {partitions: {gpu: {capacity: 100%}}}
  queues:
    ml:
      capacity: 50%
      accessible-node-labels: [gpu]
      default-node-label-expression: gpu
      partitions: {gpu: {capacity: 100%}}
    other: {capacity: 50%, accessible-node-labels: []}
nodes: [{name: n1}, {name: g1, partition: gpu}]
steps:
  - submit: {app: m, queue: ml}
  - submit: {app: o, queue: other}
  - ask: {app: m, count: 3}
  - ask: {app: o, count: 3, partition: gpu}
  - wait: 1s
  - expect: {m: {g1: 3}, o: {}}
