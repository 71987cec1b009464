# Prometheus rules for Kiln. A deployment is one `job` in one `namespace`, if there is such a label.
# A target counts as Kiln's by its metrics, so the job may have any name.
groups:
  - name: kiln
    rules:
      - alert: KilnNoReplicaReady
        # The first half remembers a deployment whose targets have all gone.
        expr: |
          group by (namespace, job) (last_over_time(kiln_ready[6h]))
            unless on (namespace, job) kiln_ready == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No replica of {{ $labels.job }} is ready."

      - alert: KilnReplicaUnreachable
        expr: up == 0 and on (namespace, job) last_over_time(kiln_ready[6h])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: KilnReplicaNotReady
        expr: kiln_ready == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not ready. `kiln models` shows what it waits for."

      - alert: KilnReplicaRestarting
        expr: |
          changes(process_start_time_seconds[30m]) >= 3
            and on (namespace, job) last_over_time(kiln_ready[30m])
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes."

      - alert: KilnModelLoadFailed
        expr: max by (namespace, job, model, version) (kiln_model_load_failed) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} version {{ $labels.version }} did not load. `kiln models` shows why."

      - alert: KilnReplicasDisagree
        expr: |
          count by (namespace, job, model, version) (
            kiln_model_state{state="READY"} and on (namespace, job, instance) kiln_ready == 1
          ) < on (namespace, job) group_left count by (namespace, job) (kiln_ready == 1)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Only some ready replicas serve {{ $labels.model }} version {{ $labels.version }}."

      # A caller's own mistakes do not count, nor does UNAVAILABLE from a drain, which is retried.
      - alert: KilnRequestsFailing
        expr: |
          sum by (namespace, job) (rate(kiln_requests_total{code=~"INTERNAL|UNKNOWN|DATA_LOSS|DEADLINE_EXCEEDED"}[5m]))
            / sum by (namespace, job) (rate(kiln_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.job }} fail or miss their deadlines."

      - alert: KilnOverloaded
        expr: |
          sum by (namespace, job) (rate(kiln_refusals_total{reason=~"admitted_requests|admitted_bytes|model_share|memory"}[5m]))
            / sum by (namespace, job) (rate(kiln_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} refuses {{ $value | humanizePercentage }} of its requests for lack of room."

      - alert: KilnQueueSlow
        expr: |
          histogram_quantile(0.99,
            sum by (namespace, job, model, le) (rate(kiln_queue_duration_seconds_bucket[5m]))
          ) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "1% of the requests for {{ or $labels.model \"ops\" }} wait over half a second for a worker."

      - alert: KilnCallersTurnedAway
        expr: |
          sum by (namespace, job) (rate(kiln_refusals_total{reason=~"unauthenticated|permission_denied"}[5m]))
            / sum by (namespace, job) (rate(kiln_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.job }} lack the right token."

      # The difference is the step that was last published.
      - alert: KilnTrainingUnpublished
        expr: |
          kiln_training_unpublished_steps > 0
            unless changes((kiln_training_step - kiln_training_unpublished_steps)[5m:1m]) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} training steps of {{ $labels.model }} are only in the memory of {{ $labels.instance }}."
