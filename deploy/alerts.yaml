# Prometheus alert rules: list this file under `rule_files`. docs/operations.md explains the metrics.
groups:
  - name: strictserve
    rules:
      - alert: StrictserveFailingRequests
        expr: |
          sum by (model) (rate(ray_strictserve_requests_total{outcome=~"internal_error|no_replica|replica_lost|deadline_exceeded"}[5m]))
            / sum by (model) (rate(ray_strictserve_requests_total[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 2% of requests to {{ $labels.model }} get a 5xx."
          description: "The panel 'Requests by outcome' shows which error, and `serve status` shows the replicas."

      - alert: StrictserveOverloaded
        expr: |
          sum by (model) (rate(ray_strictserve_requests_total{outcome="overloaded"}[5m]))
            / sum by (model) (rate(ray_strictserve_requests_total[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests to {{ $labels.model }} find its queue full."
          description: "Raise max_replicas, or give a limit to the key that floods it."

      - alert: StrictserveSlowFirstToken
        expr: |
          histogram_quantile(0.9, sum by (le, model, key) (rate(ray_strictserve_first_token_seconds_bucket[5m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of {{ $labels.key }}'s requests to {{ $labels.model }} wait over 10 s for their first text."
          description: "A trace shows whether they compile, queue or generate for that long."

      - alert: StrictserveInvalidOutput
        expr: |
          sum by (model) (rate(ray_strictserve_check_failures_total{reason!~"truncated|value_altered"}[15m]))
            / sum by (model) (rate(ray_strictserve_requests_total[15m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of {{ $labels.model }}'s replies fail the final check, and not for their length or a bent value."
          description: "A schema relies on a keyword that is only checked afterwards, or the masks have a bug."

      - alert: StrictserveKeyAtItsLimit
        expr: |
          sum by (key) (rate(ray_strictserve_requests_total{outcome="rate_limit_exceeded"}[5m]))
            / sum by (key) (rate(ray_strictserve_requests_total[5m])) > 0.25
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Limits refuse over a quarter of {{ $labels.key }}'s requests."
          description: "Its limit is too low, or its client ignores Retry-After."
