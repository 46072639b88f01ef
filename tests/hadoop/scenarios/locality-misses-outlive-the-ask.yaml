# Only a grant on its node or rack starts the count again, so asking once more costs no second wait.
version: 1
config:
  defaults: hadoop
  queues: {default: {capacity: 100%}}
nodes: [{name: n1, rack: /r1}, {name: n2, rack: /r2}]
steps:
  - submit: {app: a}
  - ask: {app: a, nodes: [n2]}
  - heartbeat: [n1]
  - expect: {a: {}}
  - heartbeat: [n1]
  - expect: {a: {n1: 1}}
  - ask: {app: a, nodes: [n2]}
  - heartbeat: [n1]
  - expect: {a: {n1: 2}}
  - ask: {app: a, nodes: [n2], count: 0}
  - ask: {app: a, nodes: [n2]}
  - heartbeat: [n1]
  - expect: {a: {n1: 3}}
