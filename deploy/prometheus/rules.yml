groups:
  - name: acpq
    rules:
      # Change these two to suit your cluster.
      - record: acpq:spending_limit:dollars_per_hour
        expr: vector(20)
      # Where the broker does not tell its limit: three quarters of a 50 GiB volume.
      - record: acpq:store_limit:bytes
        expr: max(acpq_store_limit_bytes) or vector(40e9)

      - alert: AcpqNoCoordinator
        expr: absent(acpq_runs_total)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No coordinator reports, so runs may stand still and loops may not fire.
          action: Check the coordinators' /readyz and logs, then the brokers.

      - alert: AcpqBrokerUnreachable
        expr: acpq_broker_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gets no answer from the broker."
          action: Check that most brokers are up and have disk space, and the network between.

      - alert: AcpqQueueHasNoWorker
        expr: max by (queue) (acpq_queue_unserved_jobs) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} jobs wait in {{ $labels.queue }}, which no worker serves."
          action: Start a worker for that place, or cancel the runs; see `acpq workers`.

      - alert: AcpqNeedsAPerson
        expr: max by (code) (acpq_findings{level="problem"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The problem {{ $labels.code }} will last until somebody acts."
          action: Run `acpq cluster status`, or open the dashboard, for the cause and the remedy.

      - alert: AcpqJobsWaitLong
        expr: max by (queue) (acpq_queue_oldest_job_age_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job has waited for over an hour in {{ $labels.queue }}.
          action: Add workers or slots, and check that some worker has the job's agent.

      - alert: AcpqLoopLate
        expr: >-
          sum(increase(acpq_loop_tick_lateness_seconds_count[30m]))
          - sum(increase(acpq_loop_tick_lateness_seconds_bucket{le=~"120(\\.0)?"}[30m])) > 0.5
          or sum(increase(acpq_loop_ticks_total{outcome="missed"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A loop's tick was missed, or started over two minutes late.
          action: Look for a slow --if, a queued overlap or an outage in `acpq loops show`.

      - alert: AcpqLoopFailing
        expr: sum(increase(acpq_loop_ticks_total{outcome=~"failed|timed_out"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A loop's run failed in the last hour.
          action: Find it with `acpq loops list`, and mend it before it pauses itself.

      - alert: AcpqAttemptsLost
        expr: sum(increase(acpq_lost_attempts_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Attempts were lost with their workers, so work may be paid for twice.
          action: Look for workers that were killed, ran out of memory or lost the broker.

      - alert: AcpqStoreNearlyFull
        expr: sum(max by (stream) (acpq_store_bytes)) / acpq:store_limit:bytes > 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The store is {{ $value | humanizePercentage }} full.
          action: Run `acpq runs clean`, shorten ACPQ_RETENTION, or enlarge the brokers' disks.

      - alert: AcpqSpendingHigh
        expr: sum(increase(acpq_cost_dollars_total[1h])) > acpq:spending_limit:dollars_per_hour
        labels: {severity: warning}
        annotations:
          summary: Agents spent ${{ $value | printf "%.0f" }} in the last hour.
          action: Find the costly runs with `acpq runs list`; cancel them or set a --budget.
