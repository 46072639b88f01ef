version: 1
name: train
queue: dev
class: low
start-within: 5m
tasks:
  worker:
    command: [python3, train.py]
    env: {EPOCHS: "10"}
    files: ["https://example.com/train.py"]
    outputs: [model.pt]
    retries: 2
    count: 4
    resources: {memory: 2GiB, vcores: 1, gpu: 1}
    select: "zone in (a, b), ssd"
    tolerate: [dedicated=ml]
    tags: [role=worker]
    constraints: [{tags: [role=db], scope: rack, min: 1, among: all}]
    spread: [{scope: zone, max-skew: 2}]
    gang: {min: 3, same: rack}
    time-limit: 10m
    within: 30s
