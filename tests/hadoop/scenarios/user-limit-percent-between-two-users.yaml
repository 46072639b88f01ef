version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues: {default: {capacity: 100%, minimum-user-limit-percent: 25, maximum-am-resource-percent: 1}}
nodes: [{name: n1, resources: {memory: 16GiB, vcores: 16}}]
steps:
  - submit: {app: a, user: alice}
  - submit: {app: b, user: bob}
  - ask: {app: a, count: 20}
  - ask: {app: b, count: 20}
  - heartbeat: [n1]
  - expect: {a: {n1: 9}, b: {n1: 7}}
