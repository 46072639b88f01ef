version: 1
config:
  defaults: hadoop
  queues: {default: {capacity: 100%}}
nodes:
  - {name: n1, rack: /r1}
  - {name: n2, rack: /r1}
  - {name: n3, rack: /r2}
  - {name: n4, rack: /r2}
steps:
  - submit: {app: a}
  - ask: {app: a, count: 5, nodes: [n1]}
  - heartbeat: [n3, n2]
  - expect: {a: {}}
  - heartbeat: [n1]
  - expect: {a: {n1: 5}}
