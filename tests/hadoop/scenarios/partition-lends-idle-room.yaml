version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100, shared-partitions: [gpu]}
  root: {partitions: {gpu: {capacity: 100%}}}
  queues: {default: {capacity: 100%, maximum-am-resource-percent: 1, partitions: {gpu: {capacity: 100%}}}}
nodes: [{name: n1}, {name: g1, partition: gpu}]
steps:
  - submit: {app: plain}
  - submit: {app: train}
  - ask: {app: plain, count: 20}
  - ask: {app: train, count: 3, partition: gpu}
  - wait: 4s
  - expect: {plain: {n1: 8, g1: 5}, train: {g1: 3}}
