# 10% of 8 GiB rounds up to one AM, and an unmanaged AM counts as 1 GiB.
version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues: {default: {capacity: 100%}}
nodes: [{name: n1}]
steps:
  - submit: {app: first}
  - submit: {app: second}
  - ask: {app: first, count: 1}
  - ask: {app: second, count: 1}
  - heartbeat: [n1]
  - expect: {first: {n1: 1}, second: {}}
  - finish: {app: first}
  - heartbeat: [n1]
  - expect: {second: {n1: 1}}
