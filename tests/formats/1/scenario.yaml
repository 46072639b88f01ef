version: 1
nodes: [{name: n1, resources: {memory: 2GiB, vcores: 8}}]
steps:
  - submit: {app: a}
  - ask: {app: a, id: w, count: 3}
  - wait: 1s
  - expect: {a: {n1: 2}}
  - expect-waiting: {a: [no-room]}
