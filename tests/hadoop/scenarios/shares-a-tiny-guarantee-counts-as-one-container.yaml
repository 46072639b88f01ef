# `tiny` is guaranteed 128 MiB. With one container it is at its guarantee, not at eight times it.
version: 1
config:
  defaults: hadoop
  queues:
    parent:
      capacity: 25%
      queues:
        tiny: {capacity: 6.25%, user-limit-factor: -1}
        small: {capacity: 50%, user-limit-factor: -1}
        idle: {capacity: 43.75%}
    rest: {capacity: 75%}
nodes: [{name: n1}]
steps:
  - submit: {app: t, queue: tiny}
  - submit: {app: s, queue: small}
  - ask: {app: t, count: 8}
  - ask: {app: s, count: 8}
  - wait: 8s
  - expect: {t: {n1: 4}, s: {n1: 4}}
