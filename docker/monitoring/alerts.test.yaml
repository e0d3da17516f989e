# promtool test rules alerts.test.yaml
# In each case `bad` must fire the alert and `good` must not.
rule_files: [alerts.yaml]
tests:
  - input_series:
      - { series: 'cql_throttle_decisions_total{tenant="bad",outcome="admitted"}', values: 0+1000x60 }
      - { series: 'cql_throttle_decisions_total{tenant="bad",outcome="delayed"}', values: 0+20x60 }
      - { series: 'cql_throttle_decisions_total{tenant="good",outcome="admitted"}', values: 0+1000x60 }
      - { series: 'cql_throttle_decisions_total{tenant="good",outcome="delayed"}', values: 0+5x60 }
      - { series: 'cql_throttle_decisions_total{tenant="bad",outcome="refused",limit="first"}', values: _x47 1x12 }
      - { series: 'cql_throttle_decisions_total{tenant="bad",outcome="refused",limit="again"}', values: 7x47 8x12 }
      - { series: 'cql_throttle_decisions_total{tenant="good",outcome="refused",limit="once"}', values: 7x60 }
      - { series: 'cql_throttle_queue_fill_ratio{tenant="bad"}', values: 0.9x60 }
      - { series: 'cql_throttle_queue_fill_ratio{tenant="good"}', values: 0.7x60 }
      - { series: 'cql_throttle_paused_seconds_total{tenant="bad"}', values: 0+6x43 264+50x16 }
      - { series: 'cql_throttle_paused_seconds_total{tenant="good"}', values: 0+50x60 }
      - { series: 'cql_throttle_node_breaker{node="bad"}', values: 2x49 1x10 }
      - { series: 'cql_throttle_node_breaker{node="good"}', values: 0x60 }
      - { series: 'cql_throttle_runaway_statement_nodes{tenant="bad",statement="1"}', values: 1x60 }
      - { series: 'cql_throttle_runaway_statement_nodes{tenant="good",statement="1"}', values: 1x30 }
      - { series: 'cql_throttle_config_ok{instance="bad"}', values: 0x60 }
      - { series: 'cql_throttle_config_ok{instance="good"}', values: 1x60 }
      - { series: 'up{job="cql-throttle",instance="bad"}', values: 0x60 }
      - { series: 'cql_throttle_ready{instance="also bad"}', values: 0x60 }
      - { series: 'cql_throttle_ready{instance="good"}', values: 1x60 }
      - { series: 'cql_throttle_loop_lag_seconds_bucket{instance="bad",le="0.01"}', values: 0+200x60 }
      - { series: 'cql_throttle_loop_lag_seconds_bucket{instance="good",le="0.01"}', values: 0+240x60 }
      - { series: 'cql_throttle_loop_lag_seconds_bucket{instance="bad",le="0.1"}', values: 0+240x60 }
      - { series: 'cql_throttle_loop_lag_seconds_bucket{instance="good",le="0.1"}', values: 0+240x60 }
      - { series: 'cql_throttle_loop_lag_seconds_bucket{instance="bad",le="+Inf"}', values: 0+240x60 }
      - { series: 'cql_throttle_loop_lag_seconds_bucket{instance="good",le="+Inf"}', values: 0+240x60 }
      - { series: 'cql_throttle_certificate_expiry_timestamp_seconds{instance="bad"}', values: 90000x60 }
      - { series: 'cql_throttle_certificate_expiry_timestamp_seconds{instance="good"}', values: 900000x60 }
      - { series: 'cql_throttle_fleet_store_up{instance="bad"}', values: 0x60 }
      - { series: 'cql_throttle_fleet_store_up{instance="good"}', values: 1x60 }
      - { series: 'cql_throttle_fleet_spool_fill_ratio{instance="bad"}', values: 0.9x60 }
      - { series: 'cql_throttle_fleet_spool_fill_ratio{instance="good"}', values: 0.5x60 }
      - { series: 'cql_throttle_fleet_spool_dropped_total{instance="also bad"}', values: 0x44 9x15 }
      - { series: 'cql_throttle_fleet_admitted_total{quota="bad",instance="one"}', values: 0+3200x60 }
      - { series: 'cql_throttle_fleet_admitted_total{quota="bad",instance="two"}', values: 0+3200x60 }
      - { series: 'cql_throttle_fleet_admitted_total{quota="good",instance="one"}', values: 0+6200x60 }
      - { series: 'cql_throttle_fleet_quota{quota="bad",instance="one"}', values: 100x60 }
      - { series: 'cql_throttle_fleet_quota{quota="bad",instance="two"}', values: 100x60 }
      - { series: 'cql_throttle_fleet_quota{quota="good",instance="one"}', values: 100x60 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, tenant, limit, node, instance, quota) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - { value: 1, labels: '{alertname="CqlThrottleThrottling",tenant="bad"}' }
          - { value: 1, labels: '{alertname="CqlThrottleQueueFull",tenant="bad"}' }
          - { value: 1, labels: '{alertname="CqlThrottleRefusals",tenant="bad",limit="first"}' }
          - { value: 1, labels: '{alertname="CqlThrottleRefusals",tenant="bad",limit="again"}' }
          - { value: 1, labels: '{alertname="CqlThrottleBackpressureRising",tenant="bad"}' }
          - { value: 1, labels: '{alertname="CqlThrottleBreakerOpen",node="bad"}' }
          - { value: 1, labels: '{alertname="CqlThrottleRunawayStatement",tenant="bad"}' }
          - { value: 1, labels: '{alertname="CqlThrottleReloadFailed",instance="bad"}' }
          - { value: 1, labels: '{alertname="CqlThrottleUnavailable",instance="bad"}' }
          - { value: 1, labels: '{alertname="CqlThrottleUnavailable",instance="also bad"}' }
          - { value: 1, labels: '{alertname="CqlThrottleSaturated",instance="bad"}' }
          - { value: 1, labels: '{alertname="CqlThrottleCertificateExpiring",instance="bad"}' }
          - { value: 1, labels: '{alertname="CqlThrottleStoreUnreachable",instance="bad"}' }
          - { value: 1, labels: '{alertname="CqlThrottleSpoolFilling",instance="bad"}' }
          - { value: 1, labels: '{alertname="CqlThrottleSpoolFilling",instance="also bad"}' }
          - { value: 1, labels: '{alertname="CqlThrottleOverQuota",quota="bad"}' }
