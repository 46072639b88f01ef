# Hadoop takes the AMs' part of what the queue could have had at its last turn, here 6 GiB and not 8.
version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    x: {capacity: 25%, maximum-am-resource-percent: 0.5}
    busy: {capacity: 75%}
nodes: [{name: n1}]
steps:
  - submit: {app: other, queue: busy}
  - ask: {app: other, count: 2}
  - heartbeat: [n1]
  - submit: {app: a, queue: x, user: alice}
  - ask: {app: a}
  - heartbeat: [n1]
  - submit: {app: b, queue: x, user: bob}
  - submit: {app: c, queue: x, user: carol}
  - submit: {app: d, queue: x, user: dave}
  - ask: {app: d}
  - heartbeat: [n1]
  - expect: {other: {n1: 2}, a: {n1: 1}, d: {n1: 1}}
