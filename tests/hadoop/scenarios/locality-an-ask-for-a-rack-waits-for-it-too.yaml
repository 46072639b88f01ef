version: 1
config:
  defaults: hadoop
  scheduler: {node-locality-delay: 2, rack-locality-additional-delay: 2}
  queues: {default: {capacity: 100%}}
nodes:
  - {name: n1, rack: /r1}
  - {name: n2, rack: /r1}
  - {name: n3, rack: /r2}
  - {name: n4, rack: /r2}
steps:
  - submit: {app: a}
  - ask: {app: a, racks: [/r2]}
  - heartbeat: [n3, n4]
  - expect: {a: {}}
  - heartbeat: [n3]
  - expect: {a: {n3: 1}}
