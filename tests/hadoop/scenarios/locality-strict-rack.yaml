version: 1
config:
  defaults: hadoop
  scheduler: {node-locality-delay: 0}
  queues: {default: {capacity: 100%}}
nodes:
  - {name: n1, rack: /r1}
  - {name: n2, rack: /r1}
  - {name: n3, rack: /r2}
  - {name: n4, rack: /r2}
steps:
  - submit: {app: a}
  - ask: {app: a, count: 10, racks: [/r2], strict: true}
  - wait: 2s
  - expect: {a: {n3: 8, n4: 2}}
