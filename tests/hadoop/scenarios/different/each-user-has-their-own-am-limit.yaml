# Hadoop applies the limit of the first waiting application's user, here bob's, to everyone.
version: 1
config:
  defaults: hadoop
  queues:
    default: {capacity: 100%, maximum-am-resource-percent: 0.5, minimum-user-limit-percent: 50, user-weights: {bob: 0.25}}
nodes: [{name: n1}]
steps:
  - submit: {app: b1, user: bob}
  - submit: {app: b2, user: bob}
  - submit: {app: a1, user: alice}
  - submit: {app: a2, user: alice}
  - ask: {app: a2}
  - heartbeat: [n1]
  - expect: {a2: {n1: 1}}
