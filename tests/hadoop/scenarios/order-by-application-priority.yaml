version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100, max-application-priority: 5}
  queues: {default: {capacity: 100%, maximum-am-resource-percent: 1}}
nodes: [{name: n1}]
steps:
  - submit: {app: low, priority: 1}
  - submit: {app: high, priority: 5}
  - submit: {app: capped, priority: 9}
  - ask: {app: low, count: 5}
  - ask: {app: high, count: 5}
  - ask: {app: capped, count: 5}
  - heartbeat: [n1]
  - expect: {high: {n1: 5}, capped: {n1: 3}, low: {}}
