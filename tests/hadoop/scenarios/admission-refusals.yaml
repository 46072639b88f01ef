# The steps that are refused are compared too.
version: 1
config:
  defaults: hadoop
  queues:
    tiny: {capacity: 50%, maximum-applications: 1}
    parent: {capacity: 25%, queues: {leaf: {capacity: 100%}}}
    closed: {capacity: 25%, state: stopped}
nodes: [{name: n1}]
steps:
  - submit: {app: a, queue: tiny}
  - submit: {app: one-too-many, queue: tiny}
  - submit: {app: not-a-leaf, queue: parent}
  - submit: {app: stopped, queue: closed}
  - submit: {app: unknown, queue: nowhere}
  - ask: {app: a, resources: {memory: 9GiB}}
  - heartbeat: [n1]
  - expect: {a: {}}
  - ask: {app: a}
  - heartbeat: [n1]
  - expect: {a: {n1: 1}}
