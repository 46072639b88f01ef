title: anti-affinity holds when one heartbeat could grant several, and a freed node is used again
nodes: {count: 3}
steps:
  - submit: {app: a}
  - ask: {app: a, count: 4, anti-affinity: node}
  - heartbeat: [n2, n2, n3, n2, n1, n1]
  - expect: {a: {n1: 1, n2: 1, n3: 1}}
  - expect-waiting: {a: [anti-affinity]}
  - finish: {app: a, node: n2}
  - heartbeat: all
  - expect: {a: {n1: 1, n2: 1, n3: 1}}
  - expect-waiting: {a: []}
---
title: a replacement keeps away from the containers that it joins, and other asks do not
nodes: {count: 2}
steps:
  - submit: {app: a}
  - ask: {app: a, count: 2, anti-affinity: node}
  - heartbeat: all
  - lose-node: n2
  - ask: {app: a, count: 1, anti-affinity: node}
  - ask: {app: a, id: other, anti-affinity: node}
  - wait: 2s
  - expect: {a: {n1: 2}}
  - says: {a: "main: 1 container"}
---
title: a hard rule refuses a node without its label
nodes: [{name: bare}, {name: n1, labels: {zone: a}}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 2, anti-affinity: zone}
  - heartbeat: all
  - expect: {a: {n1: 1}}
  - says: {a: "it needs the label zone, which is missing on 1 node."}
---
title: counts follow a node to its new zone
nodes: [{name: n1, labels: {zone: a}}, {name: n2, labels: {zone: a}}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 2, anti-affinity: zone}
  - heartbeat: all
  - expect: {a: {n1: 1}}
  - change-node: {name: n1, labels: {zone: b}}
  - heartbeat: all
  - expect: {a: {n1: 1, n2: 1}}
---
title: affinity waits for its target, and follows it to the rack
nodes: [{name: n1, rack: r1}, {name: n2, rack: r2}, {name: n3, rack: r2}]
steps:
  - submit: {app: web}
  - ask: {app: web, count: 2, constraints: [{tags: [role=db], scope: rack, min: 1, among: all}]}
  - wait: 2s
  - expect-waiting: {web: [constraint]}
  - says: {web: "it needs at least 1 of"}
  - submit: {app: db}
  - ask: {app: db, tags: [role=db], nodes: [n3], strict: true, resources: {memory: 8GiB}}
  - wait: 2s
  - expect: {web: {n2: 2}}
---
title: among says whose containers count
nodes: [{name: n1}]
steps:
  - submit: {app: db, user: ann}
  - ask: {app: db, tags: [db]}
  - heartbeat: all
  - submit: {app: app, user: ann}
  - ask: {app: app, constraints: [{tags: [db], max: 0}]}
  - submit: {app: same-user, user: ann}
  - ask: {app: same-user, constraints: [{tags: [db], max: 0, among: user}]}
  - submit: {app: other-user, user: bob}
  - ask: {app: other-user, constraints: [{tags: [db], max: 0, among: user}]}
  - submit: {app: all, user: bob}
  - ask: {app: all, constraints: [{tags: [db], max: 0, among: all}]}
  - submit: {app: others, user: bob}
  - ask: {app: others, constraints: [{tags: [db], max: 0, among: others}]}
  - ask: {app: db, id: own, constraints: [{tags: [db], max: 0, among: others}]}
  - heartbeat: all
  - runs: {app: 1, same-user: 0, other-user: 1, all: 0, others: 0, db: 2}
  - finish: {app: db}
  - heartbeat: all
  - runs: {same-user: 1, all: 1, others: 1}
---
title: cardinality counts what is already there
nodes: {count: 2}
steps:
  - submit: {app: a}
  - ask: {app: a, count: 8, tags: [web], constraints: [{tags: [web], max: 2}]}
  - heartbeat: all
  - expect: {a: {n1: 3, n2: 3}}
  - says: {a: "which blocks 2 nodes (the nearest has 3)."}
---
title: a container counts only if it has all the tags
nodes: {count: 2}
steps:
  - submit: {app: a}
  - ask: {app: a, id: db, tags: [db], nodes: [n1], strict: true}
  - ask: {app: a, id: new, tags: [v=2], nodes: [n1], strict: true}
  - ask: {app: a, id: both, tags: [db, v=2], nodes: [n2], strict: true}
  - heartbeat: all
  - ask: {app: a, count: 3, constraints: [{tags: [db, v=2], min: 1}]}
  - heartbeat: all
  - expect: {a: {n1: 2, n2: 4}}
---
title: running anti-affinity keeps later arrivals away
nodes: [{name: n1, labels: {zone: a}}, {name: n2, labels: {zone: a}}, {name: n3, labels: {zone: b}}]
steps:
  - submit: {app: shy}
  - ask: {app: shy, constraints: [{tags: [app=web], scope: zone, max: 0, among: all}]}
  - heartbeat: all
  - submit: {app: web}
  - ask: {app: web, count: 9, tags: [app=web]}
  - heartbeat: all
  - expect: {shy: {n1: 1}, web: {n3: 8}}
  - says: {web: "anti-affinity: a running container keeps out"}
  - finish: {app: shy}
  - heartbeat: all
  - runs: {web: 9}
---
title: affinity binds only its owner
nodes: {count: 2}
steps:
  - submit: {app: a}
  - ask: {app: a, id: db, tags: [db], nodes: [n1], strict: true}
  - ask: {app: a, id: web, constraints: [{tags: [db], min: 1}]}
  - heartbeat: all
  - ask: {app: a, id: db, tags: [db], nodes: [n2], strict: true}
  - heartbeat: all
  - finish: {app: a, ask: db, node: n1}
  - expect: {a: {n1: 1, n2: 1}}
---
title: the first of a group that is drawn to itself can start
nodes: [{name: bare}, {name: n1, labels: {zone: a}}, {name: n2, labels: {zone: b}}, {name: n3, labels: {zone: a}}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 20, tags: [ring], constraints: [{tags: [ring], scope: zone, min: 1}]}
  - heartbeat: all
  - expect: {a: {n1: 8, n3: 8}}
---
title: preferred anti-affinity gives way when it must
nodes: {count: 3}
steps:
  - submit: {app: a}
  - ask: {app: a, count: 3, constraints: [{max: 0, hard: false}]}
  - heartbeat: all
  - expect: {a: {n1: 1, n2: 1, n3: 1}}
  - ask: {app: a, count: 1, constraints: [{max: 0, hard: false}]}
  - heartbeat: all
  - runs: {a: 4}
---
title: preferred affinity gives way when it must
nodes: {count: 2}
steps:
  - submit: {app: a}
  - ask: {app: a, id: cache, tags: [cache], nodes: [n2], strict: true}
  - heartbeat: all
  - ask: {app: a, count: 9, constraints: [{tags: [cache], min: 1, hard: false}]}
  - heartbeat: [n1, n2, n1]
  - expect: {a: {n2: 8, n1: 2}}
---
title: a constraint may have alternatives
nodes: {count: 3}
steps:
  - submit: {app: a}
  - ask: {app: a, id: x, tags: [x], nodes: [n2], strict: true}
  - ask: {app: a, id: z, tags: [z], nodes: [n3], strict: true}
  - heartbeat: all
  - ask: {app: a, count: 20, constraints: [{tags: [x], min: 1, otherwise: [{tags: [z], min: 1}]}]}
  - heartbeat: all
  - expect: {a: {n2: 8, n3: 8}}
