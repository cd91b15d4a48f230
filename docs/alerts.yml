# Prometheus alert rules for the series of `CoalesceLayer::metrics`; production.md explains each
# series. Thresholds assume the default limits and a store a few milliseconds away: set your own.
# The two latency rules need an exporter that is set up with histogram buckets.
groups:
  - name: tower-coalesce
    rules:
      # Not `increase`, which misses a count that is 1 from the first scrape. The hour keeps the
      # alert up after a restart, which resets the count and repairs nothing.
      - alert: CoalesceRegression
        expr: max_over_time(coalesce_regressions_total[1h]) > 0
        labels: { severity: page }
        annotations:
          summary: "The store of {{ $labels.name }} went backwards: values may be duplicated."

      # It never opens again, and may have closed for a cause that no other series shows.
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
          summary: "Callers of {{ $labels.name }} wait, and no request leaves."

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

      # Of every outcome, since the calls that are given up on are the slowest.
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
          summary: "Over 1% of the callers of {{ $labels.name }} time out or hang up."

      - alert: CoalesceRequestsAbandoned
        expr: rate(coalesce_abandoned_requests_total[5m]) / rate(coalesce_requests_total[5m]) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the requests of {{ $labels.name }} outlast all their callers."

      # How an outage shows if callers give up before the store does: no request lives to fail.
      - alert: CoalesceMostRequestsAbandoned
        expr: rate(coalesce_abandoned_requests_total[5m]) / rate(coalesce_requests_total[5m]) > 0.5
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Most requests of {{ $labels.name }} outlast all their callers."
