version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues: {default: {capacity: 100%, maximum-am-resource-percent: 1}}
nodes: [{name: n1}]
steps:
  - submit: {app: old}
  - submit: {app: young}
  - ask: {app: young, count: 6}
  - ask: {app: old, count: 6}
  - heartbeat: [n1]
  - expect: {old: {n1: 6}, young: {n1: 2}}
  - finish: {app: old}
  - heartbeat: [n1]
  - expect: {young: {n1: 6}}
