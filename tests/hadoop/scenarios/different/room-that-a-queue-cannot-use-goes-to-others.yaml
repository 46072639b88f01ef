# `capped` may use 1.5 GiB. Hadoop keeps its last half from `other`, and a container's room stays idle.
version: 1
config:
  defaults: hadoop
  scheduler: {maximum-offswitch-assignments: 100}
  queues:
    capped: {capacity: 18.75%, maximum-capacity: 18.75%}
    other: {capacity: 81.25%, user-limit-factor: -1}
nodes: [{name: n1}]
steps:
  - submit: {app: c, queue: capped}
  - submit: {app: o, queue: other}
  - ask: {app: c, count: 8}
  - ask: {app: o, count: 8}
  - wait: 2s
  - expect: {c: {n1: 1}, o: {n1: 7}}
