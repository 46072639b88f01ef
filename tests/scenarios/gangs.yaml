title: a waiting gang runs nothing, and one node update starts it all
nodes: {count: 2, resources: {memory: 2GiB, vcores: 2}}
steps:
  - submit: {app: other}
  - ask: {app: other}
  - heartbeat: all
  - submit: {app: g}
  - ask: {app: g, count: 4, gang: true}
  - wait: 3s
  - runs: {g: 0}
  - expect-waiting: {g: [gang, no-room]}
  - says: {g: "gang main needs 4 containers at once, and 3 would fit."}
  - finish: {app: other}
  - heartbeat: [n1]
  - expect: {g: {n1: 2, n2: 2}}
---
title: a gang starts at its minimum, and the rest as room allows
nodes: {count: 4, resources: {memory: 1GiB, vcores: 1}}
steps:
  - submit: {app: other}
  - ask: {app: other, count: 2}
  - heartbeat: all
  - submit: {app: g}
  - ask: {app: g, count: 6, gang: {min: 3}}
  - wait: 1s
  - runs: {g: 0}
  - finish: {app: other, count: 1}
  - wait: 1s
  - finish: {app: other}
  - wait: 1s
  - runs: {g: 4}
  - expect-waiting: {g: [no-room]}
---
title: members beyond the minimum start with it if they fit
early-updates: false
nodes: {count: 4, resources: {memory: 1GiB, vcores: 1}}
steps:
  - submit: {app: g}
  - ask: {app: g, count: 4, gang: {min: 2}}
  - heartbeat: [n1]
  - runs: {g: 4}
---
title: a gang of several shapes waits for the one that does not fit
nodes: [{name: n1}, {name: g1, resources: {memory: 2GiB, vcores: 2, gpu: 2}}]
steps:
  - submit: {app: other}
  - ask: {app: other, resources: {gpu: 1}}
  - heartbeat: all
  - submit: {app: g}
  - ask: {app: g, id: workers, count: 2, resources: {gpu: 1}, gang: train}
  - ask: {app: g, id: chief, resources: {memory: 4GiB}, gang: train}
  - wait: 2s
  - runs: {g: 0}
  - says: {g: "gang train needs 3 containers at once, and 2 would fit."}
  - finish: {app: other}
  - heartbeat: [g1]
  - expect: {g: {n1: 1, g1: 2}}
---
title: a gang with a min waits until that many are asked for
nodes: [{name: n1}]
steps:
  - submit: {app: g}
  - ask: {app: g, id: workers, count: 2, gang: {name: train, min: 3}}
  - wait: 2s
  - expect-waiting: {g: [gang]}
  - says: {g: "gang train needs 3 members to start, and 2 are asked for."}
  - ask: {app: g, id: chief, gang: train}
  - heartbeat: all
  - runs: {g: 3}
---
title: a gang finds the one packing that fits
steps:
  - submit: {app: g}
  - ask: {app: g, id: large, count: 2, resources: {memory: 3GiB}, gang: g}
  - ask: {app: g, id: small, count: 3, resources: {memory: 2GiB}, gang: g}
  - add-node: {name: n1, resources: {memory: 7GiB, vcores: 8}}
  - add-node: {name: n2, resources: {memory: 5GiB, vcores: 8}}
  - heartbeat: all
  - expect: {g: {n1: 3, n2: 2}}
---
title: a gang stays in one rack, and so do its later members
nodes:
  - {name: a1, rack: a, resources: {memory: 2GiB, vcores: 2}}
  - {name: b1, rack: b, resources: {memory: 2GiB, vcores: 2}}
  - {name: b2, rack: b, resources: {memory: 1GiB, vcores: 1}}
steps:
  - submit: {app: g}
  - ask: {app: g, count: 4, gang: {min: 3, same: rack}}
  - wait: 2s
  - expect: {g: {b1: 2, b2: 1}}
  - says: {g: "its gang is in rack /b, which rules out 1 node."}
---
title: a gang that fits in no one zone waits
nodes: [{name: a, labels: {zone: a}}, {name: b, labels: {zone: b}}, {name: bare}]
steps:
  - submit: {app: g}
  - ask: {app: g, count: 9, gang: {same: zone}}
  - wait: 2s
  - says: {g: "gang main needs 9 containers at once in one zone, and 8 would fit."}
  - change-node: {name: bare, labels: {zone: b}}
  - heartbeat: [a]
  - runs: {g: 9}
---
title: a gang keeps its members' rules
nodes: {count: 3}
steps:
  - submit: {app: g}
  - ask: {app: g, count: 4, gang: true, anti-affinity: node}
  - wait: 2s
  - runs: {g: 0}
  - expect-waiting: {g: [gang, anti-affinity]}
  - add-node: {name: n4}
  - heartbeat: [n1]
  - expect: {g: {n1: 1, n2: 1, n3: 1, n4: 1}}
---
title: a gang above its queue's maximum is refused, and one that is under it waits for it
config: {queues: {a: {maximum-capacity: 50%}, b: {}}}
nodes: [{name: n1}]
steps:
  - submit: {app: large, queue: a}
  - ask: {app: large, count: 5, gang: true}
  - told: {large: "rejected: Gang main needs 5 vcores at once, but the maximum of queue root.a is 4 vcores."}
  - ask: {app: large, id: one}
  - heartbeat: all
  - submit: {app: g, queue: a}
  - ask: {app: g, count: 4, gang: true}
  - heartbeat: all
  - expect-waiting: {g: [queue-max]}
  - finish: {app: large}
  - heartbeat: all
  - runs: {g: 4}
---
title: on a cluster that grows a large gang waits for nodes
config: {scheduler: {cluster-grows: true}}
nodes: [{name: n1}]
steps:
  - submit: {app: g}
  - ask: {app: g, count: 12, gang: true}
  - wait: 2s
  - runs: {g: 0}
  - add-node: {name: n2}
  - heartbeat: all
  - runs: {g: 12}
---
title: a gang that can never fit keeps no one waiting
nodes: [{name: n1}, {name: n2}]
steps:
  - submit: {app: g}
  - ask: {app: g, count: 3, gang: true, resources: {memory: 5GiB}}
  - submit: {app: small}
  - ask: {app: small, count: 16}
  - heartbeat: all
  - runs: {g: 0, small: 16}
---
title: two gangs that each need 60% both finish
config: {queues: {a: {}, b: {}}}
nodes: {count: 5, resources: {memory: 2GiB, vcores: 2}}
steps:
  - submit: {app: filler, queue: a}
  - ask: {app: filler, count: 10}
  - heartbeat: all
  - submit: {app: a, queue: a}
  - ask: {app: a, count: 6, gang: true, time-limit: 10s}
  - submit: {app: b, queue: b}
  - ask: {app: b, count: 6, gang: true, time-limit: 10s}
  - ask: {app: filler, count: 0}
  - finish: {app: filler, count: 5}
  - wait: 1s
  - runs: {a: 0, b: 0}
  - finish: {app: filler}
  - heartbeat: all
  - wait: 30s
  - finished-at: {b: [11, 11, 11, 11, 11, 11], a: [21, 21, 21, 21, 21, 21]}
---
title: with declared gangs, one job runs to its end and then the other
config: {queues: {default: {maximum-am-resource-percent: 1}}}
nodes: [{name: n1, resources: {memory: 8GiB, vcores: 3}}]
steps:
  - submit: {app: a, am: {}, gang: {resources: {vcores: 2}}}
  - submit: {app: b, am: {}, gang: {resources: {vcores: 2}}}
  - wait: 2s
  - runs: {a: 1, b: 0}
  - ask: {app: a, resources: {vcores: 2}, gang: true}
  - ask: {app: b, resources: {vcores: 2}, gang: true}
  - wait: 2s
  - runs: {a: 2, b: 0}
  - finish: {app: a}
  - wait: 2s
  - runs: {b: 2}
---
title: a declared gang's room is kept until its AM asks
nodes: [{name: n1}]
steps:
  - submit: {app: g, am: {}, gang: {count: 4}}
  - heartbeat: all
  - submit: {app: small}
  - ask: {app: small, count: 8}
  - wait: 5s
  - runs: {g: 1, small: 3}
  - says: {small: "held: the free room on 1 node is held for g."}
  - ask: {app: g, count: 4, gang: true}
  - heartbeat: all
  - runs: {g: 5, small: 3}
---
title: a declared gang's room is freed if its application ends
nodes: [{name: n1}]
steps:
  - submit: {app: g, am: {}, gang: {count: 7}}
  - heartbeat: all
  - submit: {app: small}
  - ask: {app: small, count: 8}
  - finish: {app: g}
  - heartbeat: all
  - runs: {small: 8}
---
title: a declared gang that cannot fit beside its AM is refused
nodes: [{name: n1}]
steps:
  - submit: {app: g, am: {}, gang: {name: train, count: 8}}
  - told: {g: "rejected: Gang train needs 9 vcores at once"}
---
title: one shape of a gang may be drawn to another
steps:
  - submit: {app: g}
  - ask: {app: g, id: workers, count: 2, resources: {memory: 2GiB}, gang: g, constraints: [{tags: [chief], min: 1}]}
  - ask: {app: g, id: chief, tags: [chief], gang: g}
  - add-node: {name: n1, resources: {memory: 4GiB, vcores: 8}}
  - add-node: {name: n2, resources: {memory: 5GiB, vcores: 8}}
  - heartbeat: all
  - expect: {g: {n2: 3}}
---
title: a gang that has ended can be asked for again, in another rack
nodes: [{name: a1, rack: a}, {name: b1, rack: b}]
steps:
  - submit: {app: g}
  - ask: {app: g, count: 8, gang: {same: rack}}
  - heartbeat: all
  - lose-node: a1
  - submit: {app: other}
  - ask: {app: other}
  - heartbeat: all
  - ask: {app: g, count: 8, gang: {same: rack}}
  - wait: 2s
  - runs: {g: 0}
  - finish: {app: other}
  - heartbeat: all
  - expect: {g: {b1: 8}}
---
title: a declared gang with anti-affinity starts in the room kept for it
nodes: {count: 3, resources: {memory: 2GiB, vcores: 2}}
steps:
  - submit: {app: g, am: {}, gang: {count: 3, anti-affinity: node}}
  - heartbeat: all
  - submit: {app: small}
  - ask: {app: small, count: 8}
  - heartbeat: all
  - ask: {app: g, count: 3, gang: true, anti-affinity: node}
  - heartbeat: all
  - runs: {g: 4, small: 2}
---
title: a gang spreads, and takes the nodes that it prefers
nodes: [{name: a, labels: {zone: a}}, {name: b, labels: {zone: b}}, {name: c, labels: {zone: c, ssd: true}}]
steps:
  - submit: {app: spread}
  - ask: {app: spread, count: 6, gang: true, spread: [{scope: zone}]}
  - submit: {app: label}
  - ask: {app: label, count: 2, gang: true, prefer: ssd}
  - submit: {app: near}
  - ask: {app: near, count: 2, gang: true, nodes: [b]}
  - heartbeat: [a]
  - expect: {spread: {a: 2, b: 2, c: 2}, label: {c: 2}, near: {b: 2}}
---
title: members beyond the minimum take preferred nodes too
nodes: [{name: plain}, {name: better, labels: {ssd: true}}]
steps:
  - submit: {app: g}
  - ask: {app: g, count: 4, gang: {min: 1}, prefer: ssd}
  - heartbeat: all
  - expect: {g: {better: 4}}
---
title: a gang in one rack takes the rack that it prefers
nodes: [{name: a1, rack: a}, {name: b1, rack: b, labels: {ssd: true}}, {name: c1, rack: c}]
steps:
  - submit: {app: label}
  - ask: {app: label, count: 2, gang: {same: rack}, prefer: ssd}
  - submit: {app: near}
  - ask: {app: near, count: 2, gang: {same: rack}, racks: [c]}
  - heartbeat: all
  - expect: {label: {b1: 2}, near: {c1: 2}}
---
title: a GPU gang leaves whole nodes free
nodes: {count: 3, resources: {memory: 8GiB, vcores: 8, gpu: 4}}
steps:
  - submit: {app: one}
  - ask: {app: one, resources: {gpu: 1}, nodes: [n3], strict: true}
  - heartbeat: all
  - submit: {app: g}
  - ask: {app: g, count: 3, gang: true, resources: {gpu: 1}}
  - heartbeat: all
  - expect: {g: {n3: 3}}
---
title: a gang may span partitions
nodes: [{name: n1}, {name: g1, partition: gpu}]
steps:
  - submit: {app: g}
  - ask: {app: g, id: chief, gang: {name: g, min: 3}}
  - ask: {app: g, id: workers, count: 2, partition: gpu, gang: g}
  - heartbeat: all
  - expect: {g: {n1: 1, g1: 2}}
---
title: two declared gangs that each need 60% both finish
config: {queues: {a: {}, b: {}}}
nodes: {count: 5, resources: {memory: 2GiB, vcores: 2}}
steps:
  - submit: {app: a, queue: a, am: {}, gang: {count: 5}}
  - submit: {app: b, queue: b, am: {}, gang: {count: 5}}
  - ask: {app: a, count: 5, gang: true}
  - ask: {app: b, count: 5, gang: true}
  - wait: 3s
  - runs: {a: 6, b: 0}
  - says: {b: "needs 5 tasks at once beside its AM, and 3 would fit."}
  - says: {b: "priority 0: 5 containers of"}
  - finish: {app: a}
  - wait: 3s
  - runs: {b: 6}
---
title: an AM that is lost starts again, with room for its gang
nodes: {count: 2, resources: {memory: 4GiB, vcores: 4}}
steps:
  - submit: {app: g, am: {}, gang: {count: 3, select: node=n2}}
  - heartbeat: all
  - lose-node: n1
  - wait: 2s
  - ask: {app: g, count: 3, gang: true, select: node=n2}
  - heartbeat: all
  - expect: {g: {n2: 4}}
---
title: a declared gang's room is found again when one of its nodes is drained
nodes: {count: 3, resources: {memory: 2GiB, vcores: 2}}
steps:
  - submit: {app: g, am: {}, gang: {count: 3}}
  - heartbeat: all
  - change-node: {name: n1, draining: true}
  - ask: {app: g, count: 3, gang: true}
  - heartbeat: all
  - runs: {g: 4}
---
title: a gang's notice gives its reasons
nodes: {count: 2}
steps:
  - submit: {app: g}
  - ask: {app: g, count: 3, gang: true, anti-affinity: node, within: 2s}
  - wait: 5s
  - unmet-at: {g: [2]}
  - told: {g: "gang main needs 3 containers at once, and 2 would fit."}
---
title: a gang declared without an AM has its room held until it is asked for
nodes: [{name: n1, resources: {memory: 4GiB, vcores: 4}}]
steps:
  - submit: {app: gang, gang: {count: 4}}
  - heartbeat: all
  - start: {app: other}
  - expect-waiting: {other: [held]}
  - ask: {app: gang, count: 4, gang: true}
  - heartbeat: all
  - runs: {gang: 4, other: 0}
---
title: a gang that can do without a full partition starts in another
nodes: [{name: n1}, {name: g1, partition: gpu}]
steps:
  - start: {app: other, size: 8, partition: gpu}
  - submit: {app: gang}
  - ask: {app: gang, id: fast, partition: gpu, gang: {name: g, min: 2}}
  - ask: {app: gang, id: plain, count: 2, gang: {name: g, min: 2}}
  - wait: 2s
  - expect: {gang: {n1: 2}}
