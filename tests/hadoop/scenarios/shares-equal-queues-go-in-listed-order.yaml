version: 1
config:
  defaults: hadoop
  queues:
    zebra: {capacity: 50%}
    ant: {capacity: 50%}
nodes: [{name: n1}, {name: n2}]
steps:
  - submit: {app: a, queue: ant}
  - submit: {app: z, queue: zebra}
  - ask: {app: a, count: 3}
  - ask: {app: z, count: 3}
  - wait: 3s
  - expect: {z: {n1: 3}, a: {n2: 3}}
