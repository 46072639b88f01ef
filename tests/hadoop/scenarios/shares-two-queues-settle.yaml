# The queue that has used the least of its guarantee goes next; on a tie, the larger guarantee.
version: 1
config:
  defaults: hadoop
  queues:
    small: {capacity: 25%, user-limit-factor: 4}
    large: {capacity: 75%, user-limit-factor: 4}
nodes: [{name: n1}]
steps:
  - submit: {app: s, queue: small}
  - submit: {app: l, queue: large}
  - ask: {app: s, count: 20}
  - ask: {app: l, count: 20}
  - heartbeat: [n1]
  - expect: {s: {}, l: {n1: 1}}
  - heartbeat: [n1]
  - expect: {s: {n1: 1}, l: {n1: 1}}
  - heartbeat: [n1, n1]
  - expect: {s: {n1: 1}, l: {n1: 3}}
  - wait: 6s
  - expect: {s: {n1: 2}, l: {n1: 6}}
