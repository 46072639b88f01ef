config:
  priority-classes:
    lo: {priority: 1}
    warned: {priority: 1, notice: 5s, grace: 10s}
    doomed: {priority: 1, when-preempted: kill}
    stateful: {priority: 1, when-preempted: suspend}
    hi: {priority: 5}
    top: {priority: 9}
---
title: notice, then grace, at the times that why gives
nodes: [{name: n1}]
steps:
  - start: {app: warned, class: warned, size: 8}
  - start: {app: hi, class: hi}
  - expect-waiting: {hi: [preempting]}
  - wait: 2s
  - says: {hi: "Victim: warned/main on n1 (root.default, class warned) is requeued: TERM in 3s, KILL in 13s"}
  - wait: 20s
  - notice-at: {warned: [0]}
  - preempted-at: {warned: [5]}
  - granted-at: {hi: [15]}
---
title: a victim that leaves during its grace lets the ask start then
nodes: [{name: n1}]
steps:
  - start: {app: warned, class: warned, size: 8}
  - start: {app: hi, class: hi}
  - wait: 7s
  - finish: {app: warned, count: 1}
  - heartbeat: all
  - granted-at: {hi: [7]}
---
title: an AM may give back other containers instead
nodes: [{name: n1}]
steps:
  - start: {app: warned, class: warned, size: 4, count: 2}
  - start: {app: hi, class: hi, size: 4}
  - wait: 2s
  - finish: {app: warned, count: 1}  # The older one. The younger had the notice.
  - heartbeat: all
  - wait: 20s
  - granted-at: {hi: [2]}
  - spared-at: {warned: [2]}
  - victims: {warned: []}
---
title: victims are spared as the ask shrinks, is withdrawn or is placed elsewhere
nodes: [{name: n1}]
steps:
  - start: {app: warned, class: warned, count: 8}
  - start: {app: hi, class: hi, count: 3}
  - wait: 1s
  - ask: {app: hi, count: 2}
  - wait: 1s
  - add-node: {name: n2, resources: {memory: 1GiB, vcores: 1}}
  - heartbeat: all
  - wait: 1s
  - finish: {app: hi}
  - wait: 20s
  - spared-at: {warned: [1, 2, 3]}
  - victims: {warned: []}
---
title: restating an ask does not start the notice again
nodes: [{name: n1}]
steps:
  - start: {app: warned, class: warned, size: 8}
  - start: {app: hi, class: hi}
  - wait: 3s
  - ask: {app: hi}
  - wait: 20s
  - preempted-at: {warned: [5]}
---
title: a reload does not start the notice again
config: &same {priority-classes: {warned: {priority: 1, notice: 5s}, hi: {priority: 5}}}
nodes: [{name: n1}]
steps:
  - start: {app: warned, class: warned, size: 8}
  - start: {app: hi, class: hi}
  - wait: 3s
  - configure: *same
  - wait: 20s
  - preempted-at: {warned: [5]}
---
title: after TERM there is no going back, and a later ask uses that room
nodes: [{name: n1}]
steps:
  - start: {app: warned, class: warned, size: 4, count: 2}
  - start: {app: hi, class: hi, size: 4}
  - wait: 6s
  - finish: {app: hi}
  - start: {app: later, class: hi, size: 4}
  - wait: 30s
  - preempted-at: {warned: [5]}
  - granted-at: {later: [15]}
---
title: a still higher class takes over a claim
nodes: [{name: n1}]
steps:
  - start: {app: warned, class: warned, size: 8}
  - start: {app: hi, class: hi, size: 8}
  - wait: 2s
  - start: {app: top, class: top, size: 8}
  - wait: 30s
  - granted-at: {top: [15], hi: []}
---
title: when the claimed node is lost or drained, another is cleared
nodes: {count: 3}
steps:
  - start: {app: warned, class: warned, size: 8, count: 3}
  - start: {app: hi, class: hi}
  - holds: {hi: [n3]}
  - wait: 1s
  - lose-node: n3
  - wait: 1s
  - change-node: {name: n2, draining: true}
  - wait: 30s
  - victims: {warned: [main on n1]}
  - granted-at: {hi: [17]}
---
title: a victim that is killed is not asked for again
nodes: [{name: n1}]
steps:
  - start: {app: doomed, class: doomed, count: 8}
  - start: {app: hi, class: hi, count: 3}
  - finish: {app: hi}
  - wait: 2s
  - runs: {doomed: 5}
---
title: an AM that is requeued three times runs a fourth
nodes: [{name: n1}]
steps:
  - start: {app: lo, class: lo, am: {}, count: 0}
  - start: {app: h1, class: hi, size: 8}
  - finish: {app: h1}
  - wait: 1s
  - start: {app: h2, class: hi, size: 8}
  - finish: {app: h2}
  - wait: 1s
  - start: {app: h3, class: hi, size: 8}
  - finish: {app: h3}
  - wait: 1s
  - preempted-at: {lo: [0, 1, 2]}
  - runs: {lo: 1}
---
title: suspended work resumes before new work of its class, with its time limit paused
nodes: [{name: n1}]
steps:
  - start: {app: s, class: stateful, resources: {vcores: 8}, time-limit: 10s}
  - wait: 4s
  - start: {app: hi, class: hi, count: 2, resources: {vcores: 4}}
  - told: {s: "Suspended for hi/main"}
  - start: {app: new, class: stateful}
  - wait: 20s
  - finish: {app: hi, count: 1}
  - wait: 1s
  - says: {new: "suspended work of s resumes first on 1 node."}
  - finish: {app: hi}
  - heartbeat: all
  - wait: 20s
  - suspended-at: {s: [4]}
  - resumed-at: {s: [25]}
  - finished-at: {s: [31]}
  - granted-at: {new: [31]}
---
title: a higher class may start ahead of suspended work
nodes: [{name: n1}]
steps:
  - start: {app: s, class: stateful, resources: {vcores: 8}}
  - start: {app: hi, class: hi}
  - start: {app: second, class: hi}
  - runs: {hi: 1, second: 1}
  - preempted-at: {s: [0]}
---
title: suspending frees no memory and no devices
nodes: [{name: n1, resources: {memory: 64GiB, vcores: 8, gpu: 1}}]
steps:
  - start: {app: s, class: stateful, resources: {memory: 48GiB, vcores: 8, gpu: 1}}
  - start: {app: memory, class: hi, resources: {memory: 32GiB}}
  - start: {app: gpu, class: hi, resources: {gpu: 1}}
  - wait: 5s
  - victims: {s: []}
  - says: {memory: "1 container that would be suspended, which frees only vcores."}
---
title: one victim is suspended for vcores and another requeued for memory
nodes: [{name: n1}]
steps:
  - start: {app: lo, class: lo, resources: {memory: 7GiB, vcores: 1}}
  - start: {app: s, class: stateful, resources: {memory: 1GiB, vcores: 7}}
  - start: {app: hi, class: hi, resources: {memory: 4GiB, vcores: 4}}
  - suspended-at: {s: [0], lo: []}
  - runs: {hi: 1, lo: 0}
---
title: another queue's guarantee suspends if that is enough, and else requeues
config: {queues: {a: {}, b: {}}}
nodes: [{name: n1}]
steps:
  - start: {app: s, queue: a, class: stateful, resources: {memory: 6GiB, vcores: 8}}
  - start: {app: b, queue: b}
  - suspended-at: {s: [0]}
  - runs: {s: 0, b: 1}
  - ask: {app: b, resources: {memory: 3GiB}}
  - heartbeat: all
  - runs: {s: 0, b: 2}
---
title: a gang is suspended whole and resumes whole
nodes: {count: 2}
steps:
  - start: {app: g, class: stateful, count: 2, resources: {vcores: 8}, gang: true}
  - start: {app: hi, class: hi}
  - wait: 5s
  - finish: {app: hi}
  - heartbeat: all
  - suspended-at: {g: [0, 0]}
  - resumed-at: {g: [5, 5]}
---
title: a suspended AM's tasks are not lost
nodes: [{name: n1}]
steps:
  - start: {app: s, class: stateful, am: {}, resources: {vcores: 7}}
  - start: {app: hi, class: hi, resources: {vcores: 8}}
  - wait: 5s
  - finish: {app: hi}
  - heartbeat: all
  - resumed-at: {s: [5, 5]}
---
title: under Hadoop's defaults nothing is preempted until its monitor is on, and then after 15s
config: {defaults: hadoop, queues: &halves {a: {capacity: 50%, user-limit-factor: 2}, b: {capacity: 50%}}}
nodes: [{name: n1, resources: {memory: 20GiB, vcores: 20}}]
steps:
  - start: {app: a, queue: a, count: 20}
  - wait: 20s
  - start: {app: b, queue: b, count: 10}
  - wait: 20s
  - victims: {a: []}
  - configure:
      defaults: hadoop
      queues: *halves
      properties: {yarn.resourcemanager.scheduler.monitor.enable: true}
  - wait: 1m
  - preempted-at: {a: [55, 55, 55, 55, 55, 55, 55, 55, 55]}  # A tenth above its guarantee is let be.
  - runs: {a: 11, b: 9}
---
title: a plan names the nodes, victims and times, and changes nothing
nodes: {count: 2}
steps:
  - start: {app: warned, class: warned, size: 4, count: 3, nodes: [n1, n2]}
  - start: {app: top, class: top, size: 3}
  - plan: {class: hi, asks: {small: {}, large: {resources: {memory: 8GiB}}, stuck: {select: ssd}}}
  - told: {plan: "small: 1 container would start on n2 at once."}
  - told: {plan: "large: 1 container would start on n1 in 15s."}
  - told: {plan: "Victim: warned/main on n1 (root.default, class warned) is requeued: TERM in 5s, KILL in 15s"}
  - told: {plan: "stuck: 1 container of 1GiB, 1 vcore would wait.\n  select: the selector `ssd` rules out 2 nodes."}
  - wait: 1m
  - notice-at: {warned: []}
---
title: a plan follows a managed job through its AM, and is refused as a submission would be
nodes: [{name: n1}]
steps:
  - start: {app: warned, class: warned, count: 8}
  - plan: {class: hi, am: {}, asks: {task: {}}}
  - told: {plan: "am: 1 container would start on n1 in 15s.\ntask: 1 container would start on n1 in 30s."}
  - plan: {app: large, asks: {task: {resources: {memory: 9GiB}}}}
  - told: {large: "rejected: The ask is for 9GiB"}
