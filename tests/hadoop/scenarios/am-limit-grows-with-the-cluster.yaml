version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues: {default: {capacity: 100%, maximum-am-resource-percent: 0.25}}
nodes: [{name: n1}]
steps:
  - submit: {app: a}
  - submit: {app: b}
  - submit: {app: c}
  - ask: {app: a}
  - ask: {app: b}
  - ask: {app: c}
  - heartbeat: [n1]
  - expect: {a: {n1: 1}, b: {n1: 1}, c: {}}
  - add-node: {name: n2}
  - heartbeat: [n1]
  - expect: {c: {n1: 1}}
