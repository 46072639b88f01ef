version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    borrower: {capacity: 25%, user-limit-factor: 4}
    owner: {capacity: 75%}
nodes: [{name: n1}]
steps:
  - submit: {app: b, queue: borrower}
  - ask: {app: b, count: 20}
  - heartbeat: [n1]
  - expect: {b: {n1: 8}}
  - submit: {app: o, queue: owner}
  - ask: {app: o, count: 20}
  - heartbeat: [n1]
  - expect: {b: {n1: 8}, o: {}}
  - finish: {app: b, ask: main, count: 3}
  - heartbeat: [n1]
  - expect: {b: {n1: 5}, o: {n1: 3}}
  - finish: {app: b, ask: main, count: 5}
  - heartbeat: [n1]
  - expect: {b: {n1: 2}, o: {n1: 6}}
