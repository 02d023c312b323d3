# Alert rules for runlane's /metrics. alerts.test.yaml holds each to a case that fires and one that does not.
# Every server reports the same ledger, so the rules take the maximum within a job. Give each ledger a job of its own.
groups:
  - name: runlane
    rules:
      - alert: RunlaneUnreachable
        expr: max by (job) (up{job=~"runlane.*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No server answers the scrape. Check the servers, the database and the scrape's token.

      - alert: RunlaneNoWorkers
        expr: max by (job) (runlane_workers) == 0 and max by (job) (runlane_queue_depth) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Tasks are queued, and no worker is alive.

      - alert: RunlaneQueueWaiting
        expr: max by (job, queue) (runlane_queue_age_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A task has waited over ten minutes in the queue {{ $labels.queue }}. Ask `runlane why`.

      - alert: RunlaneNoRelay
        expr: >-
          max by (job) (runlane_outbox_lag_seconds) > 60
          and max by (job) (runlane_relays) == 0
          and max by (job) (increase(runlane_channel_messages_total[1d])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Envelopes are unpublished, and no relay is alive.

      - alert: RunlaneRedeliveries
        expr: >-
          max by (job) (rate(runlane_channel_redeliveries_total[10m]) + rate(runlane_channel_republished_total[10m]))
          > 0.1 * max by (job) (rate(runlane_channel_messages_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the broker's messages are repeats. Run `runlane doctor`.

      - alert: RunlaneFencedWrites
        expr: max by (job) (increase(runlane_fenced_writes_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker wrote after losing its lease. It was frozen, starved or cut off.

      - alert: RunlaneSchedulerBehind
        expr: max by (job) (runlane_schedule_lag_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A slot is overdue, and no scheduler has fired it.

      - alert: RunlaneMissedSlots
        expr: >-
          max by (job, reason)
          (increase(runlane_missed_slots_total{reason=~"late|superseded|catch_up_limit|broken"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Slots were missed ({{ $labels.reason }}). See `runlane schedules history`.

      - alert: RunlaneEffectsInReview
        expr: max by (job) (runlane_tasks_in_review) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: An effect's outcome is unknown, and its task waits for a person.

      - alert: RunlaneDecisionsFailing
        expr: >-
          max by (job, point) (
            sum without (reason) (rate(runlane_decision_failures_total[10m]))
            / sum without (mode, status) (rate(runlane_decisions_total[10m]))
          ) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the questions at {{ $labels.point }} get no answer.

      - alert: RunlaneLongTransaction
        expr: max by (job) (runlane_oldest_transaction_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: An open transaction keeps vacuum from the outbox, which slows claims. `runlane doctor` names it.
