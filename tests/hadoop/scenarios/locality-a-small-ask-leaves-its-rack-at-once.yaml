# With no additional delay set, the wait is count * (nodes and racks named / nodes), here a half.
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
  - ask: {app: a, nodes: [n1]}
  - heartbeat: [n3]
  - expect: {a: {n3: 1}}
