# Unit tests of the alert rules, which `.ci/alerts` runs. Each alert must fire for the coalescer
# named "sick", and for no other. Samples are a minute apart.
rule_files: [../docs/alerts.yml]
tests:
  - name: a regression before the first scrape pages, even after a restart
    interval: 1m
    input_series:
      - { series: 'coalesce_regressions_total{name="sick"}', values: 1 0x20 }
      - { series: 'coalesce_regressions_total{name="well"}', values: 0x20 }
    alert_rule_test:
      - alertname: CoalesceRegression
        eval_time: 15m
        exp_alerts:
          - exp_labels: { name: sick, severity: page }
            exp_annotations:
              summary: "The store of sick went backwards: values may be duplicated."

  - name: a closed coalescer pages until it is dropped
    interval: 1m
    input_series:
      - { series: 'coalesce_closed{name="sick"}', values: 0x13 1x6 }
      - { series: 'coalesce_closed{name="well"}', values: 0x20 }
      - { series: 'coalesce_closed{name="mended"}', values: 1x13 0x6 }
    alert_rule_test:
      - alertname: CoalesceClosed
        eval_time: 15m
        exp_alerts:
          - exp_labels: { name: sick, severity: page }
            exp_annotations:
              summary: "A coalescer of sick has closed, and fails every call."

  - name: a stall pages, and neither load nor idleness does
    interval: 1m
    input_series:
      - { series: 'coalesce_queued{name="sick"}', values: 5x20 }
      - { series: 'coalesce_requests_total{name="sick"}', values: 9x20 }
      - { series: 'coalesce_queued{name="well"}', values: 5x20 }
      - { series: 'coalesce_requests_total{name="well"}', values: 0+9x20 }
      - { series: 'coalesce_queued{name="idle"}', values: 0x20 }
      - { series: 'coalesce_requests_total{name="idle"}', values: 9x20 }
    alert_rule_test:
      - alertname: CoalesceStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: { name: sick, severity: page }
            exp_annotations:
              summary: "Callers of sick are waiting, but no request is being sent."

  - name: steady failures page
    interval: 1m
    input_series:
      - { series: 'coalesce_failed_requests_total{name="sick"}', values: 0+2x20 }
      - { series: 'coalesce_requests_total{name="sick"}', values: 0+100x20 }
      - { series: 'coalesce_failed_requests_total{name="well"}', values: 0+1x20 }
      - { series: 'coalesce_requests_total{name="well"}', values: 0+200x20 }
    alert_rule_test:
      - alertname: CoalesceRequestsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { name: sick, severity: page }
            exp_annotations:
              summary: "Over 1% of the batches of sick fail."

  - name: a queue that stays nearly full warns, and a spike does not
    interval: 1m
    input_series:
      - { series: 'coalesce_queued{name="sick"}', values: 31000x20 }
      - { series: 'coalesce_queued{name="well"}', values: 29000x14 40000 }
    alert_rule_test:
      - alertname: CoalesceQueueFilling
        eval_time: 15m
        exp_alerts:
          - exp_labels: { name: sick, severity: warning }
            exp_annotations:
              summary: "The queue of sick is nearly full."

  - name: batches near the limit warn
    interval: 1m
    input_series:
      - { series: 'coalesce_upstream_batch_size_sum{name="sick"}', values: 0+90000x20 }
      - { series: 'coalesce_upstream_batch_size_count{name="sick"}', values: 0+10x20 }
      - { series: 'coalesce_upstream_batch_size_sum{name="well"}', values: 0+700000x20 }
      - { series: 'coalesce_upstream_batch_size_count{name="well"}', values: 0+100x20 }
    alert_rule_test:
      - alertname: CoalesceBatchesFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: { name: sick, severity: warning }
            exp_annotations:
              summary: "Batches of sick are near max_batch."

  - name: slow calls warn, though only the cancelled ones are slow
    interval: 1m
    input_series:
      - { series: 'coalesce_call_duration_seconds_bucket{name="sick", outcome="ok", le="0.1"}', values: 0+98x20 }
      - { series: 'coalesce_call_duration_seconds_bucket{name="sick", outcome="ok", le="0.25"}', values: 0+98x20 }
      - { series: 'coalesce_call_duration_seconds_bucket{name="sick", outcome="ok", le="+Inf"}', values: 0+98x20 }
      - { series: 'coalesce_call_duration_seconds_bucket{name="sick", outcome="cancelled", le="0.1"}', values: 0x20 }
      - { series: 'coalesce_call_duration_seconds_bucket{name="sick", outcome="cancelled", le="0.25"}', values: 0+2x20 }
      - { series: 'coalesce_call_duration_seconds_bucket{name="sick", outcome="cancelled", le="+Inf"}', values: 0+2x20 }
      - { series: 'coalesce_call_duration_seconds_bucket{name="well", outcome="ok", le="0.1"}', values: 0+199x20 }
      - { series: 'coalesce_call_duration_seconds_bucket{name="well", outcome="ok", le="0.25"}', values: 0+200x20 }
      - { series: 'coalesce_call_duration_seconds_bucket{name="well", outcome="ok", le="+Inf"}', values: 0+200x20 }
    alert_rule_test:
      - alertname: CoalesceCallsSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: { name: sick, severity: warning }
            exp_annotations:
              summary: "Over 1% of the calls to sick take more than 100 ms."

  - name: a slow store warns
    interval: 1m
    input_series:
      - { series: 'coalesce_upstream_duration_seconds_bucket{name="sick", outcome="ok", le="0.05"}', values: 0+98x20 }
      - { series: 'coalesce_upstream_duration_seconds_bucket{name="sick", outcome="ok", le="0.1"}', values: 0+98x20 }
      - { series: 'coalesce_upstream_duration_seconds_bucket{name="sick", outcome="ok", le="+Inf"}', values: 0+98x20 }
      - { series: 'coalesce_upstream_duration_seconds_bucket{name="sick", outcome="cancelled", le="0.05"}', values: 0x20 }
      - { series: 'coalesce_upstream_duration_seconds_bucket{name="sick", outcome="cancelled", le="0.1"}', values: 0+2x20 }
      - { series: 'coalesce_upstream_duration_seconds_bucket{name="sick", outcome="cancelled", le="+Inf"}', values: 0+2x20 }
      - { series: 'coalesce_upstream_duration_seconds_bucket{name="well", outcome="ok", le="0.05"}', values: 0+199x20 }
      - { series: 'coalesce_upstream_duration_seconds_bucket{name="well", outcome="ok", le="0.1"}', values: 0+200x20 }
      - { series: 'coalesce_upstream_duration_seconds_bucket{name="well", outcome="ok", le="+Inf"}', values: 0+200x20 }
    alert_rule_test:
      - alertname: CoalesceStoreSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: { name: sick, severity: warning }
            exp_annotations:
              summary: "Over 1% of the requests of sick take more than 50 ms."

  - name: cancellations warn
    interval: 1m
    input_series:
      - { series: 'coalesce_cancelled_calls_total{name="sick"}', values: 0+2x20 }
      - { series: 'coalesce_calls_total{name="sick"}', values: 0+100x20 }
      - { series: 'coalesce_cancelled_calls_total{name="well"}', values: 0+1x20 }
      - { series: 'coalesce_calls_total{name="well"}', values: 0+200x20 }
    alert_rule_test:
      - alertname: CoalesceCallersLeaving
        eval_time: 15m
        exp_alerts:
          - exp_labels: { name: sick, severity: warning }
            exp_annotations:
              summary: "Over 1% of the callers of sick time out or disconnect."

  - name: abandoned requests warn
    interval: 1m
    input_series:
      - { series: 'coalesce_abandoned_requests_total{name="sick"}', values: 0+2x20 }
      - { series: 'coalesce_requests_total{name="sick"}', values: 0+100x20 }
      - { series: 'coalesce_abandoned_requests_total{name="well"}', values: 0+1x20 }
      - { series: 'coalesce_requests_total{name="well"}', values: 0+200x20 }
    alert_rule_test:
      - alertname: CoalesceRequestsAbandoned
        eval_time: 15m
        exp_alerts:
          - exp_labels: { name: sick, severity: warning }
            exp_annotations:
              summary: "Over 1% of the requests of sick outlast all their callers."

  - name: an outage behind short deadlines pages
    interval: 1m
    input_series:
      - { series: 'coalesce_abandoned_requests_total{name="down"}', values: 0+99x20 }
      - { series: 'coalesce_requests_total{name="down"}', values: 0+100x20 }
      - { series: 'coalesce_abandoned_requests_total{name="slow"}', values: 0+40x20 }
      - { series: 'coalesce_requests_total{name="slow"}', values: 0+100x20 }
    alert_rule_test:
      - alertname: CoalesceMostRequestsAbandoned
        eval_time: 15m
        exp_alerts:
          - exp_labels: { name: down, severity: page }
            exp_annotations:
              summary: "Most requests of down outlast all their callers."
