# Each alert has an entry in docs/runbook.md. The scrape job must be named cql-throttle.
groups:
  - name: cql-throttle
    rules:
      - alert: CqlThrottleThrottling
        expr: >-
          sum by (tenant) (rate(cql_throttle_decisions_total{outcome=~"delayed|refused"}[5m]))
          / sum by (tenant) (rate(cql_throttle_decisions_total{outcome!="exempt"}[5m])) > 0.01
        for: 5m
        labels: { severity: info }
        annotations: { summary: "Over 1% of the requests of {{ $labels.tenant }} wait or are refused" }
      - alert: CqlThrottleQueueFull
        expr: max by (tenant) (cql_throttle_queue_fill_ratio) > 0.8
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "The queue of {{ $labels.tenant }} is over 80% full" }
      # The second half catches the first refusals, which start their series above zero.
      - alert: CqlThrottleRefusals
        expr: >-
          sum by (tenant, limit) (
            increase(cql_throttle_decisions_total{outcome="refused"}[5m]) > 0
            or (cql_throttle_decisions_total{outcome="refused"} unless cql_throttle_decisions_total offset 5m)
          )
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.limit }} refuses requests of {{ $labels.tenant }}" }
      - alert: CqlThrottleBackpressureRising
        expr: >-
          sum by (tenant) (rate(cql_throttle_paused_seconds_total[5m])) > 0.1
          unless sum by (tenant) (rate(cql_throttle_paused_seconds_total[5m]))
          < 2 * sum by (tenant) (rate(cql_throttle_paused_seconds_total[30m] offset 10m))
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "The connections of {{ $labels.tenant }} are paused twice as much as before" }
      - alert: CqlThrottleBreakerOpen
        expr: max by (node) (cql_throttle_node_breaker) > 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "A breaker refuses requests for {{ $labels.node }}" }
      - alert: CqlThrottleRunawayStatement
        expr: sum by (tenant, statement) (cql_throttle_runaway_statement_nodes) > 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "The statement {{ $labels.statement }} of {{ $labels.tenant }} keeps failing" }
      - alert: CqlThrottleReloadFailed
        expr: cql_throttle_config_ok == 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} does not run with its latest settings" }
      - alert: CqlThrottleUnavailable
        expr: up{job="cql-throttle"} == 0 or cql_throttle_ready == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} is down or reaches no node" }
      - alert: CqlThrottleSaturated
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(cql_throttle_loop_lag_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Requests wait over 10 ms for a thread in {{ $labels.instance }}" }
      - alert: CqlThrottleCertificateExpiring
        expr: cql_throttle_certificate_expiry_timestamp_seconds - time() < 3 * 86400
        labels: { severity: warning }
        annotations: { summary: "The {{ $labels.section }} certificate of {{ $labels.instance }} expires within three days" }
      - alert: CqlThrottleStoreUnreachable
        expr: cql_throttle_fleet_store_up == 0 or cql_throttle_etcd_up == 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} cannot reach the fleet's store or etcd" }
      - alert: CqlThrottleSpoolFilling
        expr: >-
          cql_throttle_fleet_spool_fill_ratio > 0.8 or cql_throttle_fleet_spool_ok == 0
          or increase(cql_throttle_fleet_spool_dropped_total[10m]) > 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is close to losing counts of use, or has lost some" }
      # With several fleets in one Prometheus, add a label that tells them apart to both sides.
      - alert: CqlThrottleOverQuota
        expr: >-
          sum by (quota) (rate(cql_throttle_fleet_admitted_total{quota!~"observed:.*"}[5m]))
          > 1.05 * max by (quota) (cql_throttle_fleet_quota)
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The fleet admits over 105% of {{ $labels.quota }}" }
