version: 1
config:
  defaults: hadoop
  scheduler: {node-locality-delay: 1, rack-locality-additional-delay: 2}
  queues: {default: {capacity: 100%}}
nodes:
  - {name: n1, rack: /r1}
  - {name: n2, rack: /r1}
  - {name: n3, rack: /r2}
  - {name: n4, rack: /r2}
steps:
  - submit: {app: a}
  - ask: {app: a, count: 3, nodes: [n1]}
  - heartbeat: [n2]
  - expect: {a: {}}
  # The rack's grant starts the count again, and the same update then misses once.
  - heartbeat: [n2]
  - expect: {a: {n2: 1}}
  - heartbeat: [n3, n4]
  - expect: {a: {n2: 1}}
  - heartbeat: [n3]
  - expect: {a: {n2: 1, n3: 1}}
  # A grant off the rack does not start it again.
  - heartbeat: [n4]
  - expect: {a: {n2: 1, n3: 1, n4: 1}}
