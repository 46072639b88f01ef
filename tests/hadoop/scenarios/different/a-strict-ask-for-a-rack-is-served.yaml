# Hadoop counts no misses for a strict ask, so its wait for the rack never ends.
version: 1
config:
  defaults: hadoop
  queues: {default: {capacity: 100%}}
nodes: [{name: n1, rack: /r1}]
steps:
  - submit: {app: a}
  - ask: {app: a, racks: [/r1], strict: true}
  - wait: 10s
  - expect: {a: {n1: 1}}
