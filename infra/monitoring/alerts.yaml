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

      - alert: RunlaneNoServers  # with service discovery, servers that are gone are not down: they are not there
        expr: >-
          (group by (job) (last_over_time(up{job=~"runlane.*"}[1d])) unless group by (job) (up))
          or absent(last_over_time(up{job=~"runlane.*"}[1d]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no server to scrape, so no other alert can fire.

      - alert: RunlaneNoWorkers
        expr: max by (job) (runlane_workers) == 0 and max by (job) (runlane_queue_depth) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Tasks are queued, and no worker is alive.

      - alert: RunlaneQueueUnserved
        expr: max by (job, queue) (runlane_queue_unserved) > 0 and on (job) max by (job) (runlane_workers) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Tasks wait in the queue {{ $labels.queue }} that no live worker can run. `runlane doctor` names them.

      - alert: RunlaneTasksFailing  # in one attempt of a hundred, or three times as often as in the day before
        expr: >-
          max by (job) (sum without (state) (increase(runlane_tasks_failed_total[15m])))
            > 0.01 * max by (job) (increase(runlane_attempts_total[15m]))
          or max by (job) (sum without (state) (increase(runlane_tasks_failed_total[15m])))
            > 5 + 3 / 96 * max by (job) (sum without (state) (increase(runlane_tasks_failed_total[1d] offset 15m)))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Tasks are failing for good. `runlane doctor` says which.

      - alert: RunlaneNoticesUndelivered
        expr: max by (job) (max_over_time(runlane_notices_undelivered[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Notices are not reaching their webhook or Slack. `runlane doctor` names the rule.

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
          and (max by (job) (runlane_workers_on_broker) > 0 or max by (job) (increase(runlane_channel_messages_total[1d])) > 0)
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
