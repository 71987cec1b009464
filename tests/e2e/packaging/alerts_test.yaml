# Unit tests of the alert rules, for `promtool test rules`. In each, the job "a" should alert and
# the job "b" should not.
rule_files: [../../../deploy/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: every replica is unready or gone
    interval: 1m
    input_series:
      - { series: 'kiln_ready{job="a", instance="1"}', values: 1x4 0x30 }
      - { series: 'kiln_ready{job="a", instance="2"}', values: 1x9 stale }
      - { series: 'kiln_ready{job="gone", instance="3"}', values: 1x14 stale }
      - { series: 'kiln_ready{job="b", instance="4"}', values: 0x7 1x30 }
      - { series: 'kiln_ready{job="b", instance="5"}', values: 1x8 stale }
    alert_rule_test:
      - { eval_time: 11m, alertname: KilnNoReplicaReady }
      - eval_time: 30m
        alertname: KilnNoReplicaReady
        exp_alerts:
          - exp_labels: { severity: critical, job: a }
            exp_annotations: { summary: No replica of a is ready. }
          - exp_labels: { severity: critical, job: gone }
            exp_annotations: { summary: No replica of gone is ready. }
      - { eval_time: 14m, alertname: KilnReplicaNotReady }
      - eval_time: 15m
        alertname: KilnReplicaNotReady
        exp_alerts:
          - exp_labels: { severity: warning, job: a, instance: "1" }
            exp_annotations: { summary: 1 is not ready. `kiln models` shows what it waits for. }

  - name: a healthy namespace does not hide another with the same job
    interval: 1m
    input_series:
      - { series: 'kiln_ready{namespace="x", job="a", instance="1"}', values: 0x5 }
      - { series: 'kiln_ready{namespace="y", job="a", instance="2"}', values: 1x5 }
    alert_rule_test:
      - eval_time: 3m
        alertname: KilnNoReplicaReady
        exp_alerts:
          - exp_labels: { severity: critical, namespace: x, job: a }
            exp_annotations: { summary: No replica of a is ready. }

  - name: a replica is down or restarts, and so does a program that is not Kiln
    interval: 1m
    input_series:
      - { series: 'kiln_ready{job="a", instance="1"}', values: 1x20 }
      - { series: 'up{job="a", instance="1"}', values: 1x20 }
      - { series: 'up{job="a", instance="2"}', values: 0x20 }
      - { series: 'up{job="b", instance="3"}', values: 0x20 }
      - { series: 'process_start_time_seconds{job="a", instance="1"}', values: 1 2 2 3 3 4x15 }
      - { series: 'process_start_time_seconds{job="b", instance="3"}', values: 1+1x20 }
    alert_rule_test:
      - { eval_time: 4m, alertname: KilnReplicaUnreachable }
      - eval_time: 5m
        alertname: KilnReplicaUnreachable
        exp_alerts:
          - exp_labels: { severity: warning, job: a, instance: "2" }
            exp_annotations: { summary: 2 cannot be scraped. }
      - { eval_time: 4m, alertname: KilnReplicaRestarting }
      - eval_time: 5m
        alertname: KilnReplicaRestarting
        exp_alerts:
          - exp_labels: { severity: warning, job: a, instance: "1" }
            exp_annotations: { summary: 1 has restarted 3 times in 30 minutes. }

  - name: a version loads on only one of the ready replicas
    interval: 1m
    input_series:
      - { series: 'kiln_ready{job="a", instance="1"}', values: 1x20 }
      - { series: 'kiln_ready{job="a", instance="2"}', values: 1x20 }
      - { series: 'kiln_model_state{job="a", instance="1", model="m", version="2", state="READY"}', values: 1x20 }
      - { series: 'kiln_model_state{job="a", instance="2", model="m", version="2", state="FAILED"}', values: 1x20 }
      - { series: 'kiln_model_load_failed{job="a", instance="1", model="m", version="2"}', values: 0x20 }
      - { series: 'kiln_model_load_failed{job="a", instance="2", model="m", version="2"}', values: 1x20 }
      - { series: 'kiln_ready{job="b", instance="3"}', values: 1x20 }
      - { series: 'kiln_ready{job="b", instance="4"}', values: 0x20 }
      - { series: 'kiln_model_state{job="b", instance="3", model="m", version="2", state="READY"}', values: 1x20 }
      - { series: 'kiln_model_load_failed{job="b", instance="3", model="m", version="2"}', values: 1x2 0x17 }
    alert_rule_test:
      - { eval_time: 4m, alertname: KilnModelLoadFailed }
      - eval_time: 5m
        alertname: KilnModelLoadFailed
        exp_alerts:
          - exp_labels: { severity: warning, job: a, model: m, version: "2" }
            exp_annotations: { summary: m version 2 did not load. `kiln models` shows why. }
      - { eval_time: 14m, alertname: KilnReplicasDisagree }
      - eval_time: 15m
        alertname: KilnReplicasDisagree
        exp_alerts:
          - exp_labels: { severity: warning, job: a, model: m, version: "2" }
            exp_annotations: { summary: Only some ready replicas serve m version 2. }

  - name: requests fail, are refused, and lack tokens
    interval: 1m
    input_series:
      - { series: 'kiln_requests_total{job="a", code="OK"}', values: 0+850x20 }
      - { series: 'kiln_requests_total{job="a", code="INTERNAL"}', values: 0+10x20 }
      - { series: 'kiln_requests_total{job="a", code="DEADLINE_EXCEEDED"}', values: 0+10x20 }
      - { series: 'kiln_requests_total{job="a", code="RESOURCE_EXHAUSTED"}', values: 0+30x20 }
      - { series: 'kiln_requests_total{job="a", code="UNAUTHENTICATED"}', values: 0+100x20 }
      - { series: 'kiln_refusals_total{job="a", reason="model_share"}', values: 0+30x20 }
      - { series: 'kiln_refusals_total{job="a", reason="unauthenticated"}', values: 0+100x20 }
      - { series: 'kiln_requests_total{job="b", code="INVALID_ARGUMENT"}', values: 0+455x20 }
      - { series: 'kiln_requests_total{job="b", code="INTERNAL"}', values: 0+5x20 }
      - { series: 'kiln_requests_total{job="b", code="RESOURCE_EXHAUSTED"}', values: 0+500x20 }
      - { series: 'kiln_requests_total{job="b", code="UNAUTHENTICATED"}', values: 0+40x20 }
      - { series: 'kiln_refusals_total{job="b", reason="request_bytes"}', values: 0+495x20 }
      - { series: 'kiln_refusals_total{job="b", reason="admitted_bytes"}', values: 0+5x20 }
      - { series: 'kiln_refusals_total{job="b", reason="unauthenticated"}', values: 0+40x20 }
    alert_rule_test:
      - { eval_time: 5m, alertname: KilnRequestsFailing }
      - eval_time: 15m
        alertname: KilnRequestsFailing
        exp_alerts:
          - exp_labels: { severity: critical, job: a }
            exp_annotations: { summary: 2% of the requests to a fail or miss their deadlines. }
      - { eval_time: 5m, alertname: KilnOverloaded }
      - eval_time: 15m
        alertname: KilnOverloaded
        exp_alerts:
          - exp_labels: { severity: critical, job: a }
            exp_annotations: { summary: a refuses 3% of its requests for lack of room. }
      - { eval_time: 10m, alertname: KilnCallersTurnedAway }
      - eval_time: 15m
        alertname: KilnCallersTurnedAway
        exp_alerts:
          - exp_labels: { severity: warning, job: a }
            exp_annotations: { summary: 10% of the requests to a lack the right token. }

  - name: requests wait for a worker
    interval: 1m
    input_series:
      - { series: 'kiln_queue_duration_seconds_bucket{job="a", model="m", le="0.5"}', values: 0+980x20 }
      - { series: 'kiln_queue_duration_seconds_bucket{job="a", model="m", le="1"}', values: 0+1000x20 }
      - { series: 'kiln_queue_duration_seconds_bucket{job="a", model="m", le="+Inf"}', values: 0+1000x20 }
      - { series: 'kiln_queue_duration_seconds_bucket{job="b", model="m", le="0.5"}', values: 0+995x20 }
      - { series: 'kiln_queue_duration_seconds_bucket{job="b", model="m", le="1"}', values: 0+1000x20 }
      - { series: 'kiln_queue_duration_seconds_bucket{job="b", model="m", le="+Inf"}', values: 0+1000x20 }
    alert_rule_test:
      - { eval_time: 10m, alertname: KilnQueueSlow }
      - eval_time: 15m
        alertname: KilnQueueSlow
        exp_alerts:
          - exp_labels: { severity: warning, job: a, model: m }
            exp_annotations: { summary: 1% of the requests for m wait over half a second for a worker. }

  - name: one training run never publishes, and another does so between scrapes
    interval: 1m
    input_series:
      - { series: 'kiln_training_step{job="a", instance="1", model="m"}', values: 1+1x70 }
      - { series: 'kiln_training_unpublished_steps{job="a", instance="1", model="m"}', values: 1+1x70 }
      - { series: 'kiln_training_step{job="b", instance="2", model="m"}', values: 9+9x70 }
      - { series: 'kiln_training_unpublished_steps{job="b", instance="2", model="m"}', values: 3x70 }
    alert_rule_test:
      - { eval_time: 59m, alertname: KilnTrainingUnpublished }
      - eval_time: 65m
        alertname: KilnTrainingUnpublished
        exp_alerts:
          - exp_labels: { severity: warning, job: a, instance: "1", model: m }
            exp_annotations: { summary: 66 training steps of m are only in the memory of 1. }
