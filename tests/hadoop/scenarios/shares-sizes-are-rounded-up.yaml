# 1500 MiB takes 2 GiB.
version: 1
config:
  defaults: hadoop
  queues: {default: {capacity: 100%}}
nodes: [{name: n1}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 20, resources: {memory: 1500}}
  - wait: 8s
  - expect: {a: {n1: 4}}
