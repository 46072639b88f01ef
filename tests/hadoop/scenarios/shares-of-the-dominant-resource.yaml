# Vcores run out first, and are divided three to one.
version: 1
config:
  defaults: hadoop
  scheduler: {resource-calculator: dominant, maximum-offswitch-assignments: 100}
  queues:
    small: {capacity: 25%, user-limit-factor: -1}
    large: {capacity: 75%, user-limit-factor: -1}
nodes: [{name: n1, resources: {memory: 64GiB, vcores: 16}}]
steps:
  - submit: {app: s, queue: small}
  - submit: {app: l, queue: large}
  - ask: {app: s, count: 20, resources: {memory: 1GiB, vcores: 2}}
  - ask: {app: l, count: 20, resources: {memory: 1GiB, vcores: 2}}
  - heartbeat: [n1]
  - expect: {s: {n1: 2}, l: {n1: 6}}
