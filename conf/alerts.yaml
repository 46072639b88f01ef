# Alert rules for Prometheus. They assume the jobs `treadle-rm` and `treadle-nm` of docs/operators/monitoring.md.
# The thresholds for waits and for lost work are examples: set them to what your users expect.
groups:
  - name: treadle
    rules:
      - alert: TreadleHasNoLeader
        expr: absent(treadle_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No RM is scheduling. Running containers go on, and nothing new starts.
      - alert: TreadleDaemonDown
        expr: up{job=~"treadle-(rm|nm)"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: TreadleStoreFailing
        expr: treadle_store_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The RM cannot write its state, so it refuses submissions. /ready has the cause.
      - alert: TreadleRecordFailing
        expr: treadle_history_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The RM cannot write its record of tasks, so their results may be lost. Its log has the cause.
      - alert: TreadleRecordHasGap
        expr: delta(treadle_history_gaps[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A part of the record of tasks is missing. `treadle apps --all` says which.
      - alert: TreadleRecordNotCopied
        expr: treadle_history_uncopied > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The standby lacks part of the record of tasks, so a failover would leave a gap.
      - alert: TreadleInternalError
        expr: increase(treadle_internal_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The RM met a fault of its own. Its log has the traceback; please report it.
      - alert: TreadleKeepsRebuilding
        expr: increase(treadle_rebuilds_total[15m]) > 5
        labels: {severity: critical}
        annotations:
          summary: Faults keep making the RM rebuild itself, so little new work starts. Its log has the cause.
      - alert: TreadleDeadlock
        expr: treadle_deadlock == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: All that runs is waiting for room that only it can free. `treadle why APP` has the way out.
      - alert: TreadleNodesOut
        expr: >-
          sum without (state) (treadle_nodes{state=~"lost|unhealthy"})
          / sum without (state) (treadle_nodes{state=~"lost|unhealthy|running"}) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes are lost or unhealthy."
      - alert: TreadleOverloaded
        # Seconds of lag in a second: the part of the time that the event loop is behind.
        expr: rate(treadle_reactor_lag_seconds_sum[5m]) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is slow to get to its calls."
      - alert: TreadleQueueStarved
        expr: >-
          min without (resource) (treadle_queue_used < bool treadle_queue_guarantee / 2 and treadle_queue_guarantee > 0) == 1
          and treadle_queue_pending_containers > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has work waiting, and less than half of its guarantee."
      - alert: TreadleLongWaits
        expr: histogram_quantile(0.9, sum by (queue, le) (rate(treadle_ask_wait_seconds_bucket[30m]))) > 1800
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "One in ten containers of {{ $labels.queue }} waited for over half an hour."
      - alert: TreadleLosingWork
        expr: >-
          sum without (queue, class) (rate(treadle_preemption_lost_seconds_total{resource="vcores"}[1h]))
          / treadle_capacity > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Preemption is throwing away {{ $value | humanizePercentage }} of the cluster's vcores."
      - alert: TreadleLaunchesFailing
        expr: increase(treadle_node_containers_ended_total{outcome="not-launched"}[10m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "Containers fail before they start on {{ $labels.node }}. Its log has the causes."
      - alert: TreadleShortOfFiles
        expr: process_open_fds{job=~"treadle-(rm|nm)"} / process_max_fds > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit on open files."
