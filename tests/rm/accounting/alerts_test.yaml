# For `promtool test rules`. Each rule has series that set it off, and series that come near and must not.
rule_files: [../../../conf/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'treadle_leader{instance="a"}', values: 1 1 1 0 0 0 0}
      - {series: 'treadle_leader{instance="b"}', values: 0 0 0 0 0 0 1}
    alert_rule_test:
      - {alertname: TreadleHasNoLeader, eval_time: 2m}
      - alertname: TreadleHasNoLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No RM is scheduling. Running containers go on, and nothing new starts."}
      - {alertname: TreadleHasNoLeader, eval_time: 6m}
  - interval: 1m
    input_series:
      - {series: 'up{job="treadle-nm", instance="a"}', values: 0x90}
      - {series: 'up{job="treadle-nm", instance="b"}', values: 1x90}
      - {series: 'up{job="other", instance="c"}', values: 0x90}
      - {series: 'treadle_store_failing{instance="a"}', values: 1x90}
      - {series: 'treadle_store_failing{instance="b"}', values: 0x90}
      - {series: 'treadle_history_failing{instance="a"}', values: 1x90}
      - {series: 'treadle_history_failing{instance="b"}', values: 0x90}
      - {series: 'treadle_history_gaps{instance="a"}', values: 0x74 1x15}
      - {series: 'treadle_history_gaps{instance="b"}', values: 1x90}
      - {series: 'treadle_history_uncopied{instance="a"}', values: 1x90}
      - {series: 'treadle_history_uncopied{instance="b"}', values: 0x74 1x15}
      - {series: 'treadle_internal_errors_total{instance="a"}', values: 0x74 1x15}
      - {series: 'treadle_internal_errors_total{instance="b"}', values: 0x50 1x39}
      - {series: 'treadle_rebuilds_total{instance="a"}', values: 0+1x90}
      - {series: 'treadle_rebuilds_total{instance="b"}', values: 0x74 3x15}
      - {series: 'treadle_deadlock{instance="a"}', values: 1x90}
      - {series: 'treadle_deadlock{instance="b"}', values: 0x78 1x11}
      - {series: 'treadle_nodes{instance="a", state="running"}', values: 8x90}
      - {series: 'treadle_nodes{instance="a", state="lost"}', values: 2x90}
      - {series: 'treadle_nodes{instance="b", state="running"}', values: 20x90}
      - {series: 'treadle_nodes{instance="b", state="unhealthy"}', values: 1x90}
      - {series: 'treadle_nodes{instance="b", state="shutdown"}', values: 20x90}
      - {series: 'treadle_reactor_lag_seconds_sum{instance="a"}', values: 0+30x90}
      - {series: 'treadle_reactor_lag_seconds_sum{instance="b"}', values: 0+3x90}
      - {series: 'treadle_queue_guarantee{queue="a", resource="memory"}', values: 100x90}
      - {series: 'treadle_queue_guarantee{queue="a", resource="vcores"}', values: 10x90}
      - {series: 'treadle_queue_used{queue="a", resource="memory"}', values: 10x90}
      - {series: 'treadle_queue_used{queue="a", resource="vcores"}', values: 1x90}
      - {series: 'treadle_queue_pending_containers{queue="a"}', values: 3x90}
      - {series: 'treadle_queue_guarantee{queue="b", resource="memory"}', values: 100x90}
      - {series: 'treadle_queue_guarantee{queue="b", resource="vcores"}', values: 10x90}
      - {series: 'treadle_queue_used{queue="b", resource="memory"}', values: 10x90}
      - {series: 'treadle_queue_used{queue="b", resource="vcores"}', values: 10x90}
      - {series: 'treadle_queue_pending_containers{queue="b"}', values: 3x90}
      - {series: 'treadle_queue_guarantee{queue="c", resource="memory"}', values: 100x90}
      - {series: 'treadle_queue_used{queue="c", resource="memory"}', values: 0x90}
      - {series: 'treadle_queue_pending_containers{queue="c"}', values: 0x90}
      - {series: 'treadle_ask_wait_seconds_bucket{queue="a", le="1800.0"}', values: 0+5x90}
      - {series: 'treadle_ask_wait_seconds_bucket{queue="a", le="7200.0"}', values: 0+10x90}
      - {series: 'treadle_ask_wait_seconds_bucket{queue="a", le="+Inf"}', values: 0+10x90}
      - {series: 'treadle_ask_wait_seconds_bucket{queue="b", le="1800.0"}', values: 0+95x90}
      - {series: 'treadle_ask_wait_seconds_bucket{queue="b", le="7200.0"}', values: 0+100x90}
      - {series: 'treadle_ask_wait_seconds_bucket{queue="b", le="+Inf"}', values: 0+100x90}
      - {series: 'treadle_capacity{instance="a", resource="vcores"}', values: 10x90}
      - {series: 'treadle_capacity{instance="b", resource="vcores"}', values: 100x90}
      - {series: 'treadle_preemption_lost_seconds_total{instance="a", queue="a", resource="vcores"}', values: 0+120x90}
      - {series: 'treadle_preemption_lost_seconds_total{instance="b", queue="a", resource="vcores"}', values: 0+120x90}
      - {series: 'treadle_node_containers_ended_total{node="a", outcome="not-launched"}', values: 0+1x90}
      - {series: 'treadle_node_containers_ended_total{node="b", outcome="failed"}', values: 0+9x90}
      - {series: 'process_open_fds{job="treadle-rm", instance="a"}', values: 900x90}
      - {series: 'process_max_fds{job="treadle-rm", instance="a"}', values: 1024x90}
      - {series: 'process_open_fds{job="treadle-rm", instance="b"}', values: 900x90}
      - {series: 'process_max_fds{job="treadle-rm", instance="b"}', values: 65536x90}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing", alertname!="TreadleHasNoLeader"}
        eval_time: 80m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleDaemonDown", severity="warning", job="treadle-nm", instance="a"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleStoreFailing", severity="critical", instance="a"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleRecordFailing", severity="critical", instance="a"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleRecordHasGap", severity="warning", instance="a"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleRecordNotCopied", severity="warning", instance="a"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleInternalError", severity="warning", instance="a"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleKeepsRebuilding", severity="critical", instance="a"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleDeadlock", severity="critical", instance="a"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleNodesOut", severity="warning", instance="a"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleOverloaded", severity="warning", instance="a"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleQueueStarved", severity="warning", queue="a"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleLongWaits", severity="info", queue="a"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleLosingWork", severity="warning", instance="a", resource="vcores"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleLaunchesFailing", severity="warning", node="a", outcome="not-launched"}'}
          - {value: 1, labels: 'ALERTS{alertstate="firing", alertname="TreadleShortOfFiles", severity="warning", job="treadle-rm", instance="a"}'}
