version: 1
defaults: treadle
scheduler: {node-locality-delay: 20}
queues:
  prod:
    capacity: 70%
    queues: {etl: {capacity: 1w}, serve: {capacity: 2w}}
  dev: {capacity: 30%, maximum-capacity: 50%, user-limit-factor: 2}
priority-classes:
  low: {priority: 1, when-preempted: suspend, grace: 10s, maximum-share: 60%}
limits:
  each: {user: "*", running-jobs: 20}
resourcemanager: {node-expiry: 1m}
nodemanager: {resources: {gpu: 4}, labels: {zone: a}}
properties: {yarn.am.liveness-monitor.expiry-interval-ms: 120000}
