# A fourth container would take the queue from 6 GiB to 8, past its 7.
version: 1
config:
  defaults: hadoop
  queues:
    capped: {capacity: 50%, maximum-capacity: 87.5%, user-limit-factor: -1}
    idle: {capacity: 50%}
nodes: [{name: n1}]
steps:
  - submit: {app: a, queue: capped}
  - ask: {app: a, count: 20, resources: {memory: 2GiB}}
  - wait: 6s
  - expect: {a: {n1: 3}}
