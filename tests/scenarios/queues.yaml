# Where queues compete, the node joins after the asks, so that early updates give no one a head start.
title: competing queues settle at their guarantees
config: {queues: {a: {capacity: 70%}, b: {capacity: 30%}}}
steps:
  - submit: {app: a, queue: a}
  - submit: {app: b, queue: b}
  - ask: {app: a, count: 20}
  - ask: {app: b, count: 20}
  - add-node: {name: n1, resources: {memory: 10GiB, vcores: 10}}
  - heartbeat: all
  - runs: {a: 7, b: 3}
  - expect-waiting: {a: [no-room], b: [no-room]}
  - says: {a: "1 vcore is not free on 1 node"}
  - add-node: {name: n2, resources: {memory: 10GiB, vcores: 10}}
  - heartbeat: all
  - runs: {a: 14, b: 6}
---
title: weights divide the parent's share
config: {queues: {prod: {capacity: 75%, queues: {etl: {capacity: 1w}, serve: {capacity: 2w}}}, dev: {capacity: 25%}}}
steps:
  - submit: {app: etl, queue: etl}
  - submit: {app: serve, queue: root.prod.serve}
  - submit: {app: dev, queue: dev}
  - ask: {app: etl, count: 20}
  - ask: {app: serve, count: 20}
  - ask: {app: dev, count: 20}
  - add-node: {name: n1, resources: {memory: 12GiB, vcores: 12}}
  - heartbeat: all
  - runs: {etl: 3, serve: 6, dev: 3}
---
title: an idle queue's share goes to its sibling first
config: {queues: {prod: {capacity: 75%, queues: {etl: {}, serve: {}}}, dev: {capacity: 25%}}}
steps:
  - submit: {app: etl, queue: etl}
  - submit: {app: dev, queue: dev}
  - ask: {app: etl, count: 20}
  - ask: {app: dev, count: 20}
  - add-node: {name: n1}
  - heartbeat: all
  - runs: {etl: 6, dev: 2}
---
title: absolute capacities shrink in proportion on a small cluster
config: {queues: {a: {capacity: {memory: 6GiB, vcores: 6}}, b: {capacity: {memory: 2GiB, vcores: 2}}}}
steps:
  - submit: {app: a, queue: a}
  - submit: {app: b, queue: b}
  - ask: {app: a, count: 20}
  - ask: {app: b, count: 20}
  - add-node: {name: n1, resources: {memory: 4GiB, vcores: 4}}
  - heartbeat: all
  - runs: {a: 3, b: 1}
  - add-node: {name: n2, resources: {memory: 4GiB, vcores: 4}}
  - heartbeat: all
  - runs: {a: 6, b: 2}
---
title: what is borrowed is paid back as containers end
config: {queues: {a: {capacity: 50%}, b: {capacity: 50%}}}
nodes: [{name: n1}]
steps:
  - submit: {app: a, queue: a}
  - ask: {app: a, count: 20}
  - heartbeat: all
  - runs: {a: 8}
  - submit: {app: b, queue: b}
  - ask: {app: b, count: 20}
  - finish: {app: a, count: 3}
  - heartbeat: all
  - runs: {a: 5, b: 3}
  - finish: {app: a, count: 3}
  - heartbeat: all
  - runs: {a: 4, b: 4}
---
title: spare room is borrowed in proportion to guarantees, and last by a queue with none
config: {queues: {idle: {capacity: 50%}, a: {capacity: 30%}, b: {capacity: 20%}, zero: {capacity: 0%}}}
steps:
  - submit: {app: zero, queue: zero}
  - submit: {app: a, queue: a}
  - submit: {app: b, queue: b}
  - ask: {app: zero, count: 20}
  - ask: {app: a, count: 6}
  - ask: {app: b, count: 6}
  - add-node: {name: n1, resources: {memory: 10GiB, vcores: 10}}
  - heartbeat: all
  - runs: {a: 6, b: 4, zero: 0}
  - add-node: {name: n2, resources: {memory: 10GiB, vcores: 10}}
  - heartbeat: all
  - runs: {a: 6, b: 6, zero: 8}
---
title: a maximum is never overshot, and a big ask does not stop a small one behind it
config: {queues: {a: {capacity: 50%, maximum-capacity: 50%}, b: {capacity: 50%}}}
nodes: [{name: n1}]
steps:
  - submit: {app: big, queue: a}
  - submit: {app: small, queue: a}
  - ask: {app: big, count: 2, resources: {memory: 3GiB}}
  - heartbeat: all
  - expect-waiting: {big: [queue-max]}
  - says: {big: "queue root.a uses 3GiB of its maximum of 4GiB, and this needs 3GiB more."}
  - ask: {app: small, count: 2}
  - heartbeat: all
  - runs: {big: 1, small: 1}
---
title: a maximum is a part of the parent's
config:
  queues:
    p: {capacity: 25%, maximum-capacity: 50%, queues: {x: {maximum-capacity: 50%}, y: {}}}
    other: {capacity: 75%}
nodes: [{name: n1}]
steps:
  - submit: {app: x, queue: x}
  - ask: {app: x, count: 8}
  - heartbeat: all
  - runs: {x: 2}
  - submit: {app: y, queue: y}
  - ask: {app: y, count: 8}
  - heartbeat: all
  - runs: {y: 2}
  - says: {y: "queue root.p uses 4 vcores of its maximum of 4 vcores"}
---
title: a maximum in one named resource leaves the others free
config: {queues: {a: {maximum-capacity: {gpu: 1}}, b: {}}}
nodes: [{name: n1, resources: {memory: 8GiB, vcores: 8, gpu: 4}}]
steps:
  - submit: {app: a, queue: a}
  - ask: {app: a, id: gpu, count: 2, resources: {gpu: 1}}
  - ask: {app: a, id: plain, count: 6}
  - heartbeat: all
  - runs: {a: 7}
  - says: {a: "uses 1 gpu of its maximum of 1 gpu"}
---
title: dominant shares are evened out between queues
config: {queues: {a: {}, b: {}}}
steps:
  - submit: {app: a, queue: a}
  - submit: {app: b, queue: b}
  - ask: {app: a, count: 9, resources: {memory: 4GiB, vcores: 1}}
  - ask: {app: b, count: 9, resources: {memory: 1GiB, vcores: 3}}
  - add-node: {name: n1, resources: {memory: 18GiB, vcores: 9}}
  - heartbeat: all
  - runs: {a: 3, b: 2}  # Two thirds of the memory, and two thirds of the vcores.
---
title: a named resource can be the dominant one
config: {queues: {a: {}, b: {}}}
steps:
  - submit: {app: a, queue: a}
  - submit: {app: b, queue: b}
  - ask: {app: a, count: 9, resources: {fpga: 1}}  # A quarter each, against an eighth.
  - ask: {app: b, count: 9}
  - add-node: {name: n1, resources: {memory: 8GiB, vcores: 8, fpga: 4}}
  - heartbeat: all
  - runs: {a: 3, b: 5}
---
title: fifo goes by application priority, then by age
steps:
  - submit: {app: first}
  - submit: {app: second}
  - submit: {app: urgent, priority: 5}
  - ask: {app: second, count: 5}
  - ask: {app: first, count: 4}
  - ask: {app: urgent, count: 3}
  - add-node: {name: n1}
  - heartbeat: all
  - runs: {urgent: 3, first: 4, second: 1}
---
title: fair goes by least use, whatever the priority
config: {queues: {default: {ordering-policy: fair}}}
steps:
  - submit: {app: a, priority: 5}
  - submit: {app: b}
  - ask: {app: a, count: 8, resources: {memory: 2GiB, vcores: 2}}
  - ask: {app: b, count: 8}
  - add-node: {name: n1}
  - heartbeat: all
  - runs: {a: 2, b: 4}
---
title: an application's lowest request priority goes first
steps:
  - submit: {app: a}
  - ask: {app: a, id: later, count: 8, priority: 2}
  - ask: {app: a, id: sooner, count: 8, priority: 1}
  - add-node: {name: n1}
  - heartbeat: all
  - says: {a: "later: 8 containers"}
---
title: a reload changes limits at once and ends nothing
config: {queues: {a: {capacity: 25%, maximum-capacity: 25%}, b: {capacity: 75%}}}
nodes: [{name: n1}]
steps:
  - submit: {app: a, queue: a}
  - ask: {app: a, count: 8}
  - heartbeat: all
  - runs: {a: 2}
  - configure: {queues: {a: {capacity: 25%, maximum-capacity: 75%}, b: {capacity: 75%}}}
  - heartbeat: all
  - runs: {a: 6}
  - configure: {queues: {a: {capacity: 25%, maximum-capacity: 25%}, b: {capacity: 75%}}}
  - finish: {app: a, count: 1}
  - wait: 2s
  - runs: {a: 5}
  - expect-waiting: {a: [queue-max]}
---
title: a reload cannot remove a busy queue, and the old tree stays
config: {queues: {a: {}, b: {}}}
nodes: [{name: n1}]
steps:
  - submit: {app: a, queue: a}
  - configure: {queues: {b: {}, c: {}}}
  - told: {null: "rejected: Queue root.a still has applications"}
  - submit: {app: c, queue: c}
  - told: {c: "rejected: There is no queue named 'c'"}
  - finish: {app: a}
  - configure: {queues: {b: {}, c: {}}}
  - submit: {app: c, queue: c}
  - ask: {app: c}
  - heartbeat: all
  - runs: {c: 1}
---
title: a stopped queue serves the applications that it has
nodes: [{name: n1}]
steps:
  - submit: {app: old}
  - configure: {queues: {default: {state: stopped}}}
  - submit: {app: new}
  - told: {new: "rejected: Queue root.default is stopped"}
  - ask: {app: old}
  - heartbeat: all
  - runs: {old: 1}
---
title: a submission needs one leaf
config: {queues: {p: {queues: {etl: {}}}, q: {queues: {etl: {}}}}}
steps:
  - submit: {app: parent, queue: p}
  - submit: {app: twice, queue: etl}
  - told: {parent: "rejected: root.p is not a leaf queue", twice: "rejected: The queue name 'etl' is ambiguous"}
