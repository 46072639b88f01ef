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
  - ask: {app: a, count: 10, nodes: [n1], strict: true}
  - wait: 10s
  - expect: {a: {n1: 8}}
  - finish: {app: a, ask: main, count: 5}
  - wait: 1s
  - expect: {a: {n1: 5}}
