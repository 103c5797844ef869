# Every replayer reports the whole swarm, so the rules take the largest figure of a namespace.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: unpoison
spec:
  groups:
    - name: unpoison
      rules:
        - alert: UnpoisonFindingOpen
          expr: max by (namespace, state, check) (unpoison_findings{state=~"open|quarantined"}) > 0
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} {{ $labels.state }} finding(s) of the check {{ $labels.check }} wait for a decision."
            runbook: docs/guides/runbook.md#a-finding
        - alert: UnpoisonJournalLags
          expr: max by (namespace, shard) (unpoison_journal_lag_records) > 10000
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The view of shard {{ $labels.shard }} is {{ $value }} records behind the log."
            runbook: docs/guides/runbook.md#a-journal-lags
        - alert: UnpoisonViewRebuilding
          expr: max by (namespace) (unpoison_view_rebuilding) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "The view is being rebuilt, so agents cannot read and no recovery can run."
            runbook: docs/guides/runbook.md#a-journal-lags
        - alert: UnpoisonDetectorLags
          expr: max by (namespace, shard) (unpoison_detector_lag_records) > 10000
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} records of shard {{ $labels.shard }} are not checked yet."
            runbook: docs/guides/runbook.md#a-service-is-down
        - alert: UnpoisonSnapshotsOld
          expr: max by (namespace, shard) (unpoison_snapshot_age_seconds) > 900
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "Records of shard {{ $labels.shard }} have waited {{ $value | humanizeDuration }} for a snapshot."
            runbook: docs/guides/runbook.md#snapshots-are-old
        - alert: UnpoisonHistoryExpiring
          expr: max by (namespace) (unpoison_archive_expiring_shards) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "Kafka may soon drop records that the archive lacks, on {{ $value }} shard(s)."
            runbook: docs/guides/runbook.md#snapshots-are-old
        - alert: UnpoisonServiceDown
          expr: |-
            max by (namespace, role) (unpoison_ready) == 0
            or absent(unpoison_ready{role="journal"})
            or absent(unpoison_ready{role="snapshotter"})
            or absent(unpoison_ready{role="detector"})
            or absent(unpoison_ready{role="replayer"})
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "No {{ $labels.role }} is ready."
            runbook: docs/guides/runbook.md#a-service-is-down
        - alert: UnpoisonMetricsStale
          expr: min by (namespace, part) (unpoison_reading_age_seconds) > 120
          for: 3m
          labels: {severity: warning}
          annotations:
            summary: "No replayer can read the metrics of {{ $labels.part }}, so their alerts are blind."
            runbook: docs/guides/runbook.md#a-service-is-down
        - alert: UnpoisonRefusalsRise
          expr: max by (namespace, reason) (rate(unpoison_refusals_total[5m])) > 0.1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanize }} actions a second are refused as {{ $labels.reason }}."
            runbook: docs/guides/runbook.md#refusals-rise
        - alert: UnpoisonEffectsNeedAttention
          expr: max by (namespace) (unpoison_effects_attention) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} effect(s) are unknown, or have an undo that keeps failing."
            runbook: docs/guides/runbook.md#effects-need-attention
        - alert: UnpoisonEffectsHeld
          expr: max by (namespace, reason) (unpoison_effects_held) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} effect(s) or step(s) are held for {{ $labels.reason }}."
            runbook: docs/guides/runbook.md#effects-need-attention
        - alert: UnpoisonDrillFails
          expr: min by (namespace) (unpoison_drill_success) == 0
          labels: {severity: critical}
          annotations:
            summary: "The last drill failed, so a real recovery may fail too."
            runbook: docs/guides/runbook.md#the-drill-fails
        - alert: UnpoisonDrillOverdue
          expr: time() - max by (namespace) (unpoison_drill_timestamp_seconds) > 2 * 86400
          labels: {severity: warning}
          annotations:
            summary: "No drill has reported for {{ $value | humanizeDuration }}."
            runbook: docs/guides/runbook.md#the-drill-fails
        - alert: UnpoisonDrillMissing
          expr: absent(unpoison_drill_success)
          for: 2d
          labels: {severity: warning}
          annotations:
            summary: "No drill has ever reported."
            runbook: docs/guides/runbook.md#the-drill-fails
