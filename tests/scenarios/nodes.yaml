title: selectors
nodes:
  - {name: bare}
  - {name: hdd, labels: {disk: hdd, gen: 3, zone: a}}
  - {name: ssd, rack: r2, labels: {disk: ssd, gen: 4, zone: b, fast: ""}}
  - {name: odd, labels: {disk: ssd, gen: new, zone: c}}
steps:
  - submit: {app: equal}
  - ask: {app: equal, count: 4, anti-affinity: node, select: disk=ssd}
  - submit: {app: in}
  - ask: {app: in, count: 4, anti-affinity: node, select: "zone in (a, b)"}
  - submit: {app: notin}
  - ask: {app: notin, count: 4, anti-affinity: node, select: disk notin (hdd)}
  - submit: {app: exists}
  - ask: {app: exists, count: 4, anti-affinity: node, select: fast}
  - submit: {app: absent}
  - ask: {app: absent, count: 4, anti-affinity: node, select: "!disk"}
  - submit: {app: greater}
  - ask: {app: greater, count: 4, anti-affinity: node, select: gen>3}
  - submit: {app: less}
  - ask: {app: less, count: 4, anti-affinity: node, select: gen<4}
  - submit: {app: both}
  - ask: {app: both, count: 4, anti-affinity: node, select: "disk=ssd, zone!=b"}
  - submit: {app: either}
  - ask: {app: either, count: 4, anti-affinity: node, select: [zone=a, rack=/r2]}
  - heartbeat: all
  - expect:
      equal: {ssd: 1, odd: 1}
      in: {hdd: 1, ssd: 1}
      notin: {bare: 1, ssd: 1, odd: 1}
      exists: {ssd: 1}
      absent: {bare: 1}
      greater: {ssd: 1}
      less: {hdd: 1}
      both: {odd: 1}
      either: {hdd: 1, ssd: 1}
  - says: {greater: "select: the selector `gen>3` rules out 3 nodes."}
---
title: a new label lets a waiting ask in, and losing it ends nothing
nodes: {count: 2}
steps:
  - submit: {app: a}
  - ask: {app: a, select: ssd}
  - wait: 2s
  - expect-waiting: {a: [select]}
  - change-node: {name: n2, labels: {ssd: true}}
  - heartbeat: all
  - change-node: {name: n2, labels: {}}
  - ask: {app: a, select: ssd}
  - wait: 2s
  - expect: {a: {n2: 1}}
---
title: preferences are taken in order, and the rest goes anywhere
nodes: [{name: plain}, {name: second, labels: {zone: a}}, {name: first, labels: {ssd: true}}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 10, prefer: [ssd, zone=a]}
  - heartbeat: [plain, second, first, plain, second]
  - expect: {a: {first: 8, second: 2}}
  - ask: {app: a, count: 8, prefer: [ssd, zone=a]}
  - heartbeat: [plain, second, plain]
  - expect: {a: {first: 8, second: 8, plain: 2}}
---
title: a preference gives in after one heartbeat interval
early-updates: false
nodes: [{name: plain}, {name: better, labels: {ssd: true}}]
steps:
  - submit: {app: a}
  - ask: {app: a, prefer: ssd}
  - heartbeat: [plain, plain]
  - runs: {a: 0}
  - wait: 1s
  - expect: {a: {plain: 1}}
---
title: NoSchedule keeps off what does not tolerate it
nodes: [{name: n1, taints: ["dedicated=ml:NoSchedule"]}]
steps:
  - submit: {app: barred}
  - ask: {app: barred, id: none}
  - ask: {app: barred, id: value, tolerate: [dedicated=web]}
  - ask: {app: barred, id: effect, tolerate: ["dedicated=ml:NoExecute"]}
  - ask: {app: barred, id: key, tolerate: [other]}
  - submit: {app: allowed}
  - ask: {app: allowed, id: key, tolerate: [dedicated]}
  - ask: {app: allowed, id: value, tolerate: [dedicated=ml]}
  - ask: {app: allowed, id: whole, tolerate: ["dedicated=ml:NoSchedule"]}
  - ask: {app: allowed, id: all, tolerate: ["*"]}
  - wait: 2s
  - runs: {barred: 0, allowed: 4}
  - says: {barred: "taint: it does not tolerate the taint dedicated=ml:NoSchedule on 1 node."}
  - change-node: {name: n1, taints: []}
  - heartbeat: all
  - change-node: {name: n1, taints: ["other:NoSchedule"]}
  - wait: 2s
  - runs: {barred: 4, allowed: 4}
---
title: each taint must be tolerated, and a toleration draws nothing
nodes: [{name: plain}, {name: one, taints: ["a:NoSchedule"]}, {name: two, taints: ["a:NoSchedule", "b:NoExecute"]}]
steps:
  - submit: {app: a}
  - ask: {app: a, tolerate: [a]}
  - heartbeat: all
  - expect: {a: {plain: 1}}
  - ask: {app: a, count: 20, tolerate: [a]}
  - heartbeat: all
  - expect: {a: {plain: 8, one: 8}}
---
title: PreferNoSchedule is used last
nodes: [{name: spot, taints: ["spot:PreferNoSchedule"]}, {name: plain}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 10}
  - heartbeat: [spot, plain, spot]
  - expect: {a: {plain: 8, spot: 2}}
---
title: NoExecute evicts at once, after a tolerated time, or never
nodes: [{name: n1}]
steps:
  - submit: {app: plain}
  - ask: {app: plain}
  - submit: {app: brief}
  - ask: {app: brief, tolerate: ["repair:NoExecute for 5s"]}
  - submit: {app: stays}
  - ask: {app: stays, tolerate: [repair]}
  - wait: 10s
  - change-node: {name: n1, taints: ["repair:NoExecute"]}
  - wait: 2s
  - change-node: {name: n1, labels: {seen: true}}  # The five seconds do not start again.
  - wait: 20s
  - evicted-at: {plain: [10], brief: [15], stays: []}
  - told: {plain: "repair:NoExecute"}
---
title: a delayed eviction is called off if the taint goes first
nodes: [{name: n1, taints: ["repair:NoExecute"]}]
steps:
  - submit: {app: a}
  - ask: {app: a, tolerate: ["repair:NoExecute for 5s"]}
  - heartbeat: all
  - wait: 6s
  - evicted-at: {a: [5]}
  - ask: {app: a, tolerate: ["repair:NoExecute for 5s"]}
  - wait: 3s
  - change-node: {name: n1, taints: []}
  - wait: 20s
  - runs: {a: 1}
---
title: an exclusive partition serves only asks that name it
nodes: [{name: n1}, {name: g1, partition: gpu}]
steps:
  - submit: {app: plain}
  - ask: {app: plain, count: 12}
  - submit: {app: named}
  - ask: {app: named, count: 2, partition: gpu}
  - wait: 5s
  - expect: {plain: {n1: 8}, named: {g1: 2}}
  - says: {plain: "partition: it runs in the default partition, which leaves out 1 node."}
---
title: a shared partition lends idle room, to no AM, and serves its own asks first
config: {scheduler: {shared-partitions: [gpu]}}
nodes: [{name: g1, partition: gpu}, {name: n1}]
steps:
  - submit: {app: plain}
  - ask: {app: plain, count: 12}
  - heartbeat: [g1, n1, g1]
  - expect: {plain: {n1: 8, g1: 4}}
  - submit: {app: managed, am: {}}
  - heartbeat: all
  - runs: {managed: 0}
  - ask: {app: plain, count: 12}
  - heartbeat: all
  - submit: {app: named}
  - ask: {app: named, count: 2, partition: gpu}
  - finish: {app: plain, node: g1, count: 3}
  - heartbeat: all
  - expect: {plain: {n1: 8, g1: 6}, named: {g1: 2}}
---
title: queues have capacities in each partition
config:
  queues:
    a: {capacity: 75%, partitions: {gpu: {capacity: 25%, maximum-capacity: 50%}}}
    b: {capacity: 25%, partitions: {gpu: {capacity: 75%}}}
steps:
  - submit: {app: a, queue: a}
  - submit: {app: b, queue: b}
  - ask: {app: a, id: plain, count: 8}
  - ask: {app: b, id: plain, count: 8}
  - ask: {app: a, id: gpu, count: 8, partition: gpu}
  - ask: {app: b, id: gpu, count: 8, partition: gpu}
  - add-node: {name: n1}
  - add-node: {name: g1, partition: gpu}
  - heartbeat: all
  - expect: {a: {n1: 6, g1: 2}, b: {n1: 2, g1: 6}}
  - finish: {app: b}
  - heartbeat: all
  - expect: {a: {n1: 8, g1: 4}}
  - says: {a: "queue root.a uses 4 vcores of its maximum of 4 vcores"}
---
title: a queue has a default partition, and may be kept out of one
config: {queues: {ml: {default-node-label-expression: gpu}, web: {accessible-node-labels: []}}}
nodes: [{name: n1}, {name: g1, partition: gpu}]
steps:
  - submit: {app: ml, queue: ml, am: {}}
  - ask: {app: ml}
  - ask: {app: ml, id: plain, partition: ""}
  - submit: {app: web, queue: web}
  - ask: {app: web, partition: gpu}
  - wait: 2s
  - expect: {ml: {g1: 2, n1: 1}}
  - told: {web: "rejected: Queue root.web may not use the partition 'gpu'"}
---
title: a node moves to a partition with its containers
nodes: [{name: n1}]
steps:
  - submit: {app: old}
  - ask: {app: old, count: 3}
  - submit: {app: a}
  - ask: {app: a, count: 8, partition: gpu}
  - heartbeat: all
  - expect-waiting: {a: [partition]}
  - change-node: {name: n1, partition: gpu}
  - heartbeat: all
  - runs: {old: 3, a: 5}
  - finish: {app: old}
  - heartbeat: all
  - runs: {a: 8}
---
title: GPU asks fill the fullest node, so a whole one stays free
nodes: {count: 2, resources: {memory: 8GiB, vcores: 8, gpu: 4}}
steps:
  - submit: {app: a}
  - ask: {app: a, id: pinned, resources: {gpu: 1}, nodes: [n2], strict: true}
  - heartbeat: all
  - ask: {app: a, count: 3, resources: {gpu: 1}}
  - heartbeat: all
  - expect: {a: {n2: 4}}
  - submit: {app: whole}
  - ask: {app: whole, resources: {gpu: 4}}
  - heartbeat: all
  - expect: {whole: {n1: 1}}
---
title: work without GPUs takes GPU nodes last
nodes: [{name: g1, resources: {memory: 16GiB, vcores: 16, gpu: 4}}, {name: n1}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 10}
  - heartbeat: [g1, n1, g1]
  - expect: {a: {n1: 8, g1: 2}}
---
title: with no scarce resources any node will do
early-updates: false
config: {scheduler: {scarce-resources: []}}
nodes: [{name: g1, resources: {memory: 8GiB, vcores: 8, gpu: 4}}, {name: n1}]
steps:
  - submit: {app: a}
  - ask: {app: a, count: 2}
  - heartbeat: all
  - expect: {a: {g1: 2}}
