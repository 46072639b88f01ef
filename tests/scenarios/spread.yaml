title: with zones at 2, 2 and 1 only the third passes
nodes: [{name: a, labels: {zone: a}}, {name: b, labels: {zone: b}}, {name: c, labels: {zone: c}}]
steps:
  - submit: {app: old}
  - ask: {app: old, id: a, count: 2, tags: [web], nodes: [a], strict: true}
  - ask: {app: old, id: b, count: 2, tags: [web], nodes: [b], strict: true}
  - ask: {app: old, id: c, count: 1, tags: [web], nodes: [c], strict: true}
  - heartbeat: all
  - submit: {app: new}
  - ask: {app: new, tags: [web], spread: [{scope: zone, tags: [web], among: all}]}
  - heartbeat: all
  - expect: {new: {c: 1}}
---
title: with fewer zones than min-domains the ask waits for another
nodes: [{name: a, labels: {zone: a}}, {name: b, labels: {zone: b}}, {name: c, labels: {zone: c}}]
steps:
  - submit: {app: web}
  - ask: {app: web, count: 7, spread: [{scope: zone, max-skew: 2, min-domains: 4}]}
  - wait: 3s
  - expect: {web: {a: 2, b: 2, c: 2}}
  - expect-waiting: {web: [spread]}
  - says: {web: "it needs 4 values of zone and the cluster has 3"}
  - add-node: {name: d, labels: {zone: d}}
  - heartbeat: [d]
  - runs: {web: 7}
---
title: a tainted zone counts toward skew unless taints are honored
nodes:
  - {name: a, labels: {zone: a}}
  - {name: b, labels: {zone: b}}
  - {name: c, labels: {zone: c}, taints: ["closed:NoSchedule"]}
steps:
  - submit: {app: ignore}
  - ask: {app: ignore, count: 4, spread: [{scope: zone}]}
  - submit: {app: honor}
  - ask: {app: honor, count: 4, spread: [{scope: zone, honor-taints: true}]}
  - wait: 3s
  - expect: {ignore: {a: 1, b: 1}, honor: {a: 2, b: 2}}
  - says: {ignore: "would be 2, above the 1 allowed, on 2 nodes."}
  - change-node: {name: c, taints: []}
  - wait: 2s
  - runs: {ignore: 4}
---
title: a zone that is not selected counts only if selectors are not honored
nodes: [{name: a, labels: {zone: a}}, {name: b, labels: {zone: b}}, {name: c, labels: {zone: c}}]
steps:
  - submit: {app: honor}
  - ask: {app: honor, count: 4, select: zone!=c, spread: [{scope: zone}]}
  - submit: {app: ignore}
  - ask: {app: ignore, count: 4, select: zone!=c, spread: [{scope: zone, honor-select: false}]}
  - wait: 3s
  - expect: {honor: {a: 2, b: 2}, ignore: {a: 1, b: 1}}
---
title: a full zone stops a hard spread at its skew, until the zone is lost
nodes: [{name: a, labels: {zone: a}}, {name: b, labels: {zone: b}, resources: {memory: 1GiB, vcores: 1}}, {name: bare}]
steps:
  - submit: {app: web}
  - ask: {app: web, count: 6, spread: [{scope: zone, max-skew: 2}]}
  - wait: 3s
  - expect: {web: {a: 3, b: 1}}
  - says: {web: "it needs the label zone, which is missing on 1 node."}
  - lose-node: b
  - heartbeat: all
  - expect: {web: {a: 5}}
---
title: a soft spread is even where it can be, and never waits
nodes:
  - {name: a, labels: {zone: a}}
  - {name: b, labels: {zone: b}}
  - {name: c, labels: {zone: c}, resources: {memory: 1GiB, vcores: 1}}
early-updates: true
steps:
  - submit: {app: web}
  - ask: {app: web, count: 9, spread: [{scope: zone, hard: false}]}
  - expect: {web: {a: 4, b: 4, c: 1}}
---
title: a soft spread is even on heartbeats alone
nodes: [{name: a, labels: {zone: a}}, {name: b, labels: {zone: b}}, {name: c, labels: {zone: c}}]
early-updates: false
steps:
  - submit: {app: web}
  - ask: {app: web, count: 9, spread: [{scope: zone, hard: false}]}
  - wait: 5s
  - expect: {web: {a: 3, b: 3, c: 3}}
---
title: with match keys each version spreads by itself
nodes: [{name: a, labels: {zone: a}}, {name: b, labels: {zone: b}}]
steps:
  - submit: {app: v1}
  - ask: {app: v1, count: 4, tags: [web, version=1], nodes: [a], strict: true}
  - heartbeat: all
  - submit: {app: v2}
  - ask:
      {app: v2, count: 2, tags: [web, version=2], spread: [{scope: zone, tags: [web], among: all, match-keys: [version]}]}
  - wait: 2s
  - expect: {v2: {a: 1, b: 1}}
  - submit: {app: unversioned}  # A key that it lacks is skipped, so it counts them all.
  - ask:
      {app: unversioned, count: 2, tags: [web], spread: [{scope: zone, tags: [web], among: all, match-keys: [version]}]}
  - wait: 2s
  - expect: {unversioned: {b: 2}}
---
title: an ask that does not match its own spread adds nothing to the skew
nodes: [{name: a, labels: {zone: a}}, {name: b, labels: {zone: b}}]
steps:
  - submit: {app: a}
  - ask: {app: a, id: web, tags: [web], nodes: [a], strict: true}
  - heartbeat: all
  - ask: {app: a, count: 3, nodes: [a], strict: true, spread: [{scope: zone, tags: [web]}]}
  - heartbeat: all
  - expect: {a: {a: 4}}
---
title: several spreads all hold
nodes:
  - {name: a1, labels: {zone: a}}
  - {name: a2, labels: {zone: a}}
  - {name: b1, labels: {zone: b}}
  - {name: b2, labels: {zone: b}}
steps:
  - submit: {app: web}
  - ask: {app: web, count: 8, spread: [{scope: zone}, {scope: node}]}
  - wait: 6s
  - expect: {web: {a1: 2, a2: 2, b1: 2, b2: 2}}
---
title: nodes of another partition are not domains
nodes: [{name: n1}, {name: n2}, {name: g1, partition: gpu}]
steps:
  - submit: {app: web}
  - ask: {app: web, count: 4, spread: [{scope: node}]}
  - wait: 3s
  - expect: {web: {n1: 2, n2: 2}}
