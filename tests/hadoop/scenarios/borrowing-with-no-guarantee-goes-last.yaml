version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    scavenger: {capacity: 0%, maximum-applications: 10}
    main: {capacity: 100%}
nodes: [{name: n1}]
steps:
  - submit: {app: s, queue: scavenger}
  - submit: {app: m, queue: main}
  - ask: {app: s, count: 20}
  - ask: {app: m, count: 7}
  - heartbeat: [n1]
  - expect: {s: {n1: 1}, m: {n1: 7}}
