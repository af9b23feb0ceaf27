# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: one coordinator is enough
    interval: 1m
    input_series:
      - {series: 'acpq_runs_total{instance="a"}', values: 1x5 stale}
      - {series: 'acpq_runs_total{instance="b"}', values: 1x15 stale}
    alert_rule_test:
      - {alertname: AcpqNoCoordinator, eval_time: 14m, exp_alerts: []}
      - {alertname: AcpqNoCoordinator, eval_time: 17m, exp_alerts: []}
      - alertname: AcpqNoCoordinator
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No coordinator reports, so runs may stand still and loops may not fire.
              action: Check the coordinators' /readyz and logs, then the brokers.

  - name: a problem that lasts needs a person, and a warning does not
    interval: 1m
    input_series:
      - {series: 'acpq_findings{instance="a", code="command_failing", level="problem"}', values: 0x4 1x20}
      - {series: 'acpq_findings{instance="a", code="out_of_quota", level="warning"}', values: 1x25}
    alert_rule_test:
      - {alertname: AcpqNeedsAPerson, eval_time: 12m, exp_alerts: []}
      - alertname: AcpqNeedsAPerson
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, code: command_failing}
            exp_annotations:
              summary: The problem command_failing will last until somebody acts.
              action: Run `acpq cluster status`, or open the dashboard, for the cause and the remedy.

  - name: a short outage pages nobody
    interval: 1m
    input_series:
      - {series: 'acpq_broker_up{instance="a"}', values: 1 1 0 1x6 0x10}
    alert_rule_test:
      - {alertname: AcpqBrokerUnreachable, eval_time: 2m, exp_alerts: []}
      - {alertname: AcpqBrokerUnreachable, eval_time: 5m, exp_alerts: []}
      - alertname: AcpqBrokerUnreachable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a gets no answer from the broker.
              action: Check that most brokers are up and have disk space, and the network between.

  - name: two coordinators report the same jobs
    interval: 1m
    input_series:
      - {series: 'acpq_queue_unserved_jobs{instance="a", queue="pool-gpu"}', values: 0x5 3x20}
      - {series: 'acpq_queue_unserved_jobs{instance="b", queue="pool-gpu"}', values: 0x5 3x20}
      - {series: 'acpq_queue_unserved_jobs{instance="a", queue="hosts"}', values: 0x30}
    alert_rule_test:
      - {alertname: AcpqQueueHasNoWorker, eval_time: 5m, exp_alerts: []}
      - {alertname: AcpqQueueHasNoWorker, eval_time: 9m, exp_alerts: []}
      - alertname: AcpqQueueHasNoWorker
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, queue: pool-gpu}
            exp_annotations:
              summary: 3 jobs wait in pool-gpu, which no worker serves.
              action: Start a worker for that place, or cancel the runs; see `acpq workers`.

  - name: a job grows old
    interval: 1m
    input_series:
      - {series: 'acpq_queue_oldest_job_age_seconds{queue="hosts"}', values: 0+60x80}
    alert_rule_test:
      - {alertname: AcpqJobsWaitLong, eval_time: 59m, exp_alerts: []}
      - alertname: AcpqJobsWaitLong
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, queue: hosts}
            exp_annotations:
              summary: A job has waited for over an hour in hosts.
              action: Add workers or slots, and check that some worker has the job's agent.

  - name: ticks are on time, then one is late
    interval: 1m
    input_series:
      - {series: 'acpq_loop_tick_lateness_seconds_count', values: 0+1x90}
      - {series: 'acpq_loop_tick_lateness_seconds_bucket{le="120.0"}', values: 0+1x40 40+1x49}
    alert_rule_test:
      - {alertname: AcpqLoopLate, eval_time: 39m, exp_alerts: []}
      - {alertname: AcpqLoopLate, eval_time: 85m, exp_alerts: []}
      - alertname: AcpqLoopLate
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A loop's tick was missed, or started over two minutes late.
              action: Look for a slow --if, a queued overlap or an outage in `acpq loops show`.

  - name: a tick is missed
    interval: 1m
    input_series:
      - {series: 'acpq_loop_ticks_total{outcome="missed"}', values: 0x10 1x10}
      - {series: 'acpq_loop_ticks_total{outcome="skipped"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: AcpqLoopLate, eval_time: 9m, exp_alerts: []}
      - alertname: AcpqLoopLate
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A loop's tick was missed, or started over two minutes late.
              action: Look for a slow --if, a queued overlap or an outage in `acpq loops show`.

  - name: only failures count
    interval: 1m
    input_series:
      - {series: 'acpq_loop_ticks_total{outcome="completed"}', values: 0+1x90}
      - {series: 'acpq_loop_ticks_total{outcome="failed"}', values: 0x10 1x80}
    alert_rule_test:
      - {alertname: AcpqLoopFailing, eval_time: 9m, exp_alerts: []}
      - {alertname: AcpqLoopFailing, eval_time: 85m, exp_alerts: []}
      - alertname: AcpqLoopFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A loop's run failed in the last hour.
              action: Find it with `acpq loops list`, and mend it before it pauses itself.

  - name: a restart is no loss
    interval: 1m
    input_series:
      - {series: 'acpq_lost_attempts_total', values: 4x10 0x10 1x10}
    alert_rule_test:
      - {alertname: AcpqAttemptsLost, eval_time: 15m, exp_alerts: []}
      - alertname: AcpqAttemptsLost
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Attempts were lost with their workers, so work may be paid for twice.
              action: Look for workers that were killed, ran out of memory or lost the broker.

  - name: the broker tells its limit
    interval: 1m
    input_series:
      - {series: 'acpq_store_bytes{instance="a", stream="events"}', values: 50x10 80x20}
      - {series: 'acpq_store_bytes{instance="b", stream="events"}', values: 50x10 80x20}
      - {series: 'acpq_store_bytes{instance="a", stream="objects"}', values: 10x30}
      - {series: 'acpq_store_limit_bytes{instance="a"}', values: 100x30}
    alert_rule_test:
      - {alertname: AcpqStoreNearlyFull, eval_time: 10m, exp_alerts: []}
      - alertname: AcpqStoreNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The store is 90% full.
              action: Run `acpq runs clean`, shorten ACPQ_RETENTION, or enlarge the brokers' disks.

  - name: the broker tells no limit
    interval: 1m
    input_series:
      - {series: 'acpq_store_bytes{stream="events"}', values: 1e9x10 36e9x20}
    alert_rule_test:
      - {alertname: AcpqStoreNearlyFull, eval_time: 10m, exp_alerts: []}
      - alertname: AcpqStoreNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The store is 90% full.
              action: Run `acpq runs clean`, shorten ACPQ_RETENTION, or enlarge the brokers' disks.

  - name: workers' spending adds up
    interval: 1m
    input_series:
      - {series: 'acpq_cost_dollars_total{instance="a"}', values: 0+0.25x140}
      - {series: 'acpq_cost_dollars_total{instance="b"}', values: 0x69 0+0.25x70}
    alert_rule_test:
      - {alertname: AcpqSpendingHigh, eval_time: 65m, exp_alerts: []}
      - alertname: AcpqSpendingHigh
        eval_time: 135m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Agents spent $30 in the last hour.
              action: Find the costly runs with `acpq runs list`; cancel them or set a --budget.
