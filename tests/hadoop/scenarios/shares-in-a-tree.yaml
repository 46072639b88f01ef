version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    prod:
      capacity: 50%
      queues:
        etl: {capacity: 25%, user-limit-factor: -1}
        serve: {capacity: 75%, user-limit-factor: -1}
    dev: {capacity: 50%, user-limit-factor: -1}
nodes: [{name: n1}, {name: n2}]
steps:
  - submit: {app: e, queue: etl}
  - submit: {app: s, queue: root.prod.serve}
  - submit: {app: d, queue: dev}
  - ask: {app: e, count: 20}
  - ask: {app: s, count: 20}
  - ask: {app: d, count: 20}
  - heartbeat: [n1, n2]
  - expect: {e: {n1: 1, n2: 1}, s: {n1: 3, n2: 3}, d: {n1: 4, n2: 4}}
