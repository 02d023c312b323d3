# promtool test rules infra/monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one server of two is down, and then both
    interval: 1m
    input_series:
      - series: up{job="runlane", instance="a"}
        values: 0x60
      - series: up{job="runlane", instance="b"}
        values: 1x20 0x40
    alert_rule_test:
      - {alertname: RunlaneUnreachable, eval_time: 20m, exp_alerts: []}
      - alertname: RunlaneUnreachable
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: runlane, severity: critical}
            exp_annotations:
              summary: No server answers the scrape. Check the servers, the database and the scrape's token.

  - name: no worker is alive, and then a task comes
    interval: 1m
    input_series:
      - series: runlane_workers{job="runlane", instance="a"}
        values: 0x60
      - series: runlane_queue_depth{job="runlane", instance="a", queue="mail"}
        values: 0x20 1x40
    alert_rule_test:
      - {alertname: RunlaneNoWorkers, eval_time: 20m, exp_alerts: []}
      - alertname: RunlaneNoWorkers
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: runlane, severity: critical}
            exp_annotations:
              summary: Tasks are queued, and no worker is alive.

  - name: one queue's oldest task keeps ageing
    interval: 1m
    input_series:
      - series: runlane_queue_age_seconds{job="runlane", instance="a", queue="mail"}
        values: 0+60x60
      - series: runlane_queue_age_seconds{job="runlane", instance="a", queue="default"}
        values: 30x60
    alert_rule_test:
      - {alertname: RunlaneQueueWaiting, eval_time: 14m, exp_alerts: []}
      - alertname: RunlaneQueueWaiting
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: runlane, severity: warning, queue: mail}
            exp_annotations:
              summary: A task has waited over ten minutes in the queue mail. Ask `runlane why`.

  - name: the relay dies; a ledger that uses no broker needs none
    interval: 1m
    input_series:
      - series: runlane_outbox_lag_seconds{job="runlane", instance="a", queue="mail"}
        values: 90x60
      - series: runlane_relays{job="runlane", instance="a"}
        values: 1x20 0x40
      - series: runlane_channel_messages_total{job="runlane", instance="a"}
        values: 0+5x20 100x40
      - series: runlane_outbox_lag_seconds{job="runlane-plain", instance="a", queue="mail"}
        values: 90x60
      - series: runlane_relays{job="runlane-plain", instance="a"}
        values: 0x60
      - series: runlane_channel_messages_total{job="runlane-plain", instance="a"}
        values: 0x60
    alert_rule_test:
      - {alertname: RunlaneNoRelay, eval_time: 20m, exp_alerts: []}
      - alertname: RunlaneNoRelay
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: runlane, severity: critical}
            exp_annotations:
              summary: Envelopes are unpublished, and no relay is alive.

  - name: repeats rise from 2% to 31%
    interval: 1m
    input_series:
      - series: runlane_channel_messages_total{job="runlane", instance="a"}
        values: 0+100x60
      - series: runlane_channel_republished_total{job="runlane", instance="a"}
        values: 0+1x60
      - series: runlane_channel_redeliveries_total{job="runlane", instance="a"}
        values: 0+1x29 30+30x30
    alert_rule_test:
      - {alertname: RunlaneRedeliveries, eval_time: 30m, exp_alerts: []}
      - alertname: RunlaneRedeliveries
        eval_time: 55m
        exp_alerts:
          - exp_labels: {job: runlane, severity: warning}
            exp_annotations:
              summary: Over a tenth of the broker's messages are repeats. Run `runlane doctor`.

  - name: old refusals are no news, and a new one is
    interval: 1m
    input_series:
      - series: runlane_fenced_writes_total{job="runlane", instance="a", write="step"}
        values: 7x20 8x40
    alert_rule_test:
      - {alertname: RunlaneFencedWrites, eval_time: 20m, exp_alerts: []}
      - alertname: RunlaneFencedWrites
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: runlane, severity: warning}
            exp_annotations:
              summary: A worker wrote after losing its lease. It was frozen, starved or cut off.

  - name: the scheduler stops
    interval: 1m
    input_series:
      - series: runlane_schedule_lag_seconds{job="runlane", instance="a"}
        values: 0x20 60+60x40
    alert_rule_test:
      - {alertname: RunlaneSchedulerBehind, eval_time: 22m, exp_alerts: []}
      - alertname: RunlaneSchedulerBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: runlane, severity: critical}
            exp_annotations:
              summary: A slot is overdue, and no scheduler has fired it.

  - name: a paused schedule's slots are no fault, and a late one is
    interval: 1m
    input_series:
      - series: runlane_missed_slots_total{job="runlane", instance="a", reason="paused"}
        values: 0+1x60
      - series: runlane_missed_slots_total{job="runlane", instance="a", reason="late"}
        values: 0x20 1x40
    alert_rule_test:
      - {alertname: RunlaneMissedSlots, eval_time: 20m, exp_alerts: []}
      - alertname: RunlaneMissedSlots
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: runlane, severity: warning, reason: late}
            exp_annotations:
              summary: Slots were missed (late). See `runlane schedules history`.

  - name: nobody reviews an effect
    interval: 1m
    input_series:
      - series: runlane_tasks_in_review{job="runlane", instance="a"}
        values: 0x5 1x55
    alert_rule_test:
      - {alertname: RunlaneEffectsInReview, eval_time: 30m, exp_alerts: []}
      - alertname: RunlaneEffectsInReview
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: runlane, severity: warning}
            exp_annotations:
              summary: An effect's outcome is unknown, and its task waits for a person.

  - name: failures rise from 4% to 20%, seen through two servers
    interval: 1m
    input_series:
      - series: runlane_decisions_total{job="runlane", instance="a", point="refund", mode="enforce", status="decided"}
        values: 0+100x60
      - series: runlane_decision_failures_total{job="runlane", instance="a", point="refund", reason="timeout"}
        values: 0+4x29 120+20x30
      - series: runlane_decisions_total{job="runlane", instance="b", point="refund", mode="enforce", status="decided"}
        values: 0+100x60
      - series: runlane_decision_failures_total{job="runlane", instance="b", point="refund", reason="timeout"}
        values: 0+4x29 120+20x30
    alert_rule_test:
      - {alertname: RunlaneDecisionsFailing, eval_time: 30m, exp_alerts: []}
      - alertname: RunlaneDecisionsFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: {job: runlane, severity: warning, point: refund}
            exp_annotations:
              summary: Over 5% of the questions at refund get no answer.

  - name: a transaction is left open
    interval: 1m
    input_series:
      - series: runlane_oldest_transaction_seconds{job="runlane", instance="a"}
        values: 0+60x60
    alert_rule_test:
      - {alertname: RunlaneLongTransaction, eval_time: 5m, exp_alerts: []}
      - alertname: RunlaneLongTransaction
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: runlane, severity: warning}
            exp_annotations:
              summary: An open transaction keeps vacuum from the outbox, which slows claims. `runlane doctor` names it.

  - name: one ledger's servers all vanish from discovery
    interval: 1m
    input_series:
      - series: up{job="runlane", instance="a"}
        values: 1x20 stale
      - series: up{job="runlane-other", instance="b"}
        values: 1x60
    alert_rule_test:
      - {alertname: RunlaneNoServers, eval_time: 20m, exp_alerts: []}
      - alertname: RunlaneNoServers
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: runlane, severity: critical}
            exp_annotations:
              summary: Prometheus knows of no server to scrape, so no other alert can fire.

  - name: no server was ever discovered
    interval: 1m
    input_series:
      - series: up{job="node", instance="b"}
        values: 1x60
    alert_rule_test:
      - {alertname: RunlaneNoServers, eval_time: 1m, exp_alerts: []}
      - alertname: RunlaneNoServers
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus knows of no server to scrape, so no other alert can fire.

  - name: workers are alive, and then a task comes that none can run
    interval: 1m
    input_series:
      - series: runlane_workers{job="runlane", instance="a"}
        values: 2x60
      - series: runlane_queue_unserved{job="runlane", instance="a", queue="mail"}
        values: 0x20 1x40
    alert_rule_test:
      - {alertname: RunlaneQueueUnserved, eval_time: 20m, exp_alerts: []}
      - alertname: RunlaneQueueUnserved
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: runlane, queue: mail, severity: critical}
            exp_annotations:
              summary: Tasks wait in the queue mail that no live worker can run. `runlane doctor` names them.

  - name: a few tasks run, and then every one is dead-lettered
    interval: 1m
    input_series:
      - series: runlane_attempts_total{job="runlane", instance="a"}
        values: 0+1x60
      - series: runlane_tasks_failed_total{job="runlane", instance="a", state="dead_letter"}
        values: 0x20 0+0.2x40
    alert_rule_test:
      - {alertname: RunlaneTasksFailing, eval_time: 20m, exp_alerts: []}
      - alertname: RunlaneTasksFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: runlane, severity: warning}
            exp_annotations:
              summary: Tasks are failing for good. `runlane doctor` says which.

  - name: among very many tasks, failures rise a hundredfold
    interval: 1m
    input_series:
      - series: runlane_attempts_total{job="runlane", instance="a"}
        values: 0+100000x90
      - series: runlane_tasks_failed_total{job="runlane", instance="a", state="dead_letter"}
        values: 0+0.1x60 6+10x30
    alert_rule_test:
      - {alertname: RunlaneTasksFailing, eval_time: 60m, exp_alerts: []}
      - alertname: RunlaneTasksFailing
        eval_time: 70m
        exp_alerts:
          - exp_labels: {job: runlane, severity: warning}
            exp_annotations:
              summary: Tasks are failing for good. `runlane doctor` says which.

  - name: a webhook is down for a minute, and then for good
    interval: 1m
    input_series:
      - series: runlane_notices_undelivered{job="runlane", instance="a"}
        values: 0x5 1 0x14 1x40
    alert_rule_test:
      - {alertname: RunlaneNoticesUndelivered, eval_time: 20m, exp_alerts: []}
      - alertname: RunlaneNoticesUndelivered
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: runlane, severity: warning}
            exp_annotations:
              summary: Notices are not reaching their webhook or Slack. `runlane doctor` names the rule.

  - name: workers wait on a broker, and no relay was ever started
    interval: 1m
    input_series:
      - series: runlane_outbox_lag_seconds{job="runlane", instance="a", queue="mail"}
        values: 0x20 90x40
      - series: runlane_relays{job="runlane", instance="a"}
        values: 0x60
      - series: runlane_workers_on_broker{job="runlane", instance="a"}
        values: 1x60
      - series: runlane_channel_messages_total{job="runlane", instance="a"}
        values: 0x60
    alert_rule_test:
      - {alertname: RunlaneNoRelay, eval_time: 20m, exp_alerts: []}
      - alertname: RunlaneNoRelay
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: runlane, severity: critical}
            exp_annotations:
              summary: Envelopes are unpublished, and no relay is alive.
