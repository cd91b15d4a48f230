# Prometheus alert rules for the series of `CoalesceLayer::metrics`; production.md explains each
# series. The thresholds assume the default limits and a store that replies in a few milliseconds,
# so adjust them for your system. The two latency rules need an exporter with histogram buckets.
groups:
  - name: tower-coalesce
    rules:
      # `increase` would miss a counter that is already 1 at the first scrape. The one-hour window
      # keeps the alert firing after a restart, which resets the metric but does not fix the store.
      - alert: CoalesceRegression
        expr: max_over_time(coalesce_regressions_total[1h]) > 0
        labels: { severity: page }
        annotations:
          summary: "The store of {{ $labels.name }} went backwards: values may be duplicated."

      # A closed coalescer never reopens. The cause may not show in any other series.
      - alert: CoalesceClosed
        expr: coalesce_closed > 0
        labels: { severity: page }
        annotations:
          summary: "A coalescer of {{ $labels.name }} has closed, and fails every call."

      - alert: CoalesceStalled
        expr: coalesce_queued > 0 and rate(coalesce_requests_total[2m]) == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "Callers of {{ $labels.name }} are waiting, but no request is being sent."

      - alert: CoalesceRequestsFailing
        expr: rate(coalesce_failed_requests_total[5m]) / rate(coalesce_requests_total[5m]) > 0.01
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Over 1% of the batches of {{ $labels.name }} fail."

      # Three quarters of `max_queued`.
      - alert: CoalesceQueueFilling
        expr: coalesce_queued > 30000
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The queue of {{ $labels.name }} is nearly full."

      # Four fifths of `max_batch`.
      - alert: CoalesceBatchesFull
        expr: >
          rate(coalesce_upstream_batch_size_sum[5m])
          / rate(coalesce_upstream_batch_size_count[5m]) > 8000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Batches of {{ $labels.name }} are near max_batch."

      # Includes every outcome, because cancelled calls are often the slowest.
      - alert: CoalesceCallsSlow
        expr: >
          histogram_quantile(0.99,
            sum without (outcome) (rate(coalesce_call_duration_seconds_bucket[5m]))) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the calls to {{ $labels.name }} take more than 100 ms."

      - alert: CoalesceStoreSlow
        expr: >
          histogram_quantile(0.99,
            sum without (outcome) (rate(coalesce_upstream_duration_seconds_bucket[5m]))) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the requests of {{ $labels.name }} take more than 50 ms."

      - alert: CoalesceCallersLeaving
        expr: rate(coalesce_cancelled_calls_total[5m]) / rate(coalesce_calls_total[5m]) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the callers of {{ $labels.name }} time out or disconnect."

      - alert: CoalesceRequestsAbandoned
        expr: rate(coalesce_abandoned_requests_total[5m]) / rate(coalesce_requests_total[5m]) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the requests of {{ $labels.name }} outlast all their callers."

      # Detects an outage when callers time out before the store does. Requests are then dropped
      # before they can fail, so CoalesceRequestsFailing does not fire.
      - alert: CoalesceMostRequestsAbandoned
        expr: rate(coalesce_abandoned_requests_total[5m]) / rate(coalesce_requests_total[5m]) > 0.5
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Most requests of {{ $labels.name }} outlast all their callers."
