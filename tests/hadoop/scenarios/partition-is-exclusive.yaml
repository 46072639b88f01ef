version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  root: {partitions: {gpu: {capacity: 100%}}}
  queues: {default: {capacity: 100%, maximum-am-resource-percent: 1, partitions: {gpu: {capacity: 100%}}}}
nodes: [{name: n1}, {name: g1, partition: gpu}]
steps:
  - submit: {app: plain}
  - submit: {app: train}
  - ask: {app: plain, count: 12}
  - wait: 4s
  - expect: {plain: {n1: 8}}
  - finish: {app: plain}
  - ask: {app: train, count: 12, partition: gpu}
  - wait: 4s
  - expect: {train: {g1: 8}}
