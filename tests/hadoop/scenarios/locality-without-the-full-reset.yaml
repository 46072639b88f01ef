# Once the ask has waited for its rack, it does not wait again.
version: 1
config:
  defaults: hadoop
  scheduler: {node-locality-delay: 2, rack-locality-additional-delay: 2, rack-locality-full-reset: false}
  queues: {default: {capacity: 100%}}
nodes:
  - {name: n1, rack: /r1}
  - {name: n2, rack: /r1}
  - {name: n3, rack: /r2}
  - {name: n4, rack: /r2}
steps:
  - submit: {app: a}
  - ask: {app: a, count: 3, nodes: [n1]}
  - heartbeat: [n2, n2]
  - expect: {a: {}}
  - heartbeat: [n2]
  - expect: {a: {n2: 3}}
