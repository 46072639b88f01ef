# One task on each of three nodes:  treadle run --nodes 3 examples/spread.yaml
version: 1
tasks:
  hello:
    count: 3
    anti-affinity: node
    within: 30s                     # Fail, and say why, if they cannot all be placed by then.
    resources: {memory: 128MiB}
    command: echo $TREADLE_TASK is on $TREADLE_NODE; sleep 1
