# Alert rules for Prometheus. Add this file to its `rule_files`, and scrape the gateways in a job called `tidegate`.
groups:
  - name: tidegate
    rules:
      - alert: TidegateDown
        expr: up{job="tidegate"} == 0
        for: 5m
      - alert: TidegateIntakePaused
        expr: tidegate_intake_paused == 1
        for: 1m
        annotations:
          summary: The outbox is full, or the disk is in trouble. Serial readings are being lost.
      - alert: TidegateSourceDown
        expr: tidegate_source_up == 0
        for: 5m
      - alert: TidegateSinkBehind
        expr: tidegate_sink_backlog_age_seconds > 3600
      - alert: TidegateOutboxFullWithinADay
        expr: predict_linear(tidegate_sink_backlog_bytes[1h], 86400) > on(instance) group_left tidegate_outbox_limit_bytes
        for: 30m
      - alert: TidegateDiskLow
        expr: tidegate_disk_free_bytes < 100e6
      - alert: TidegateStateDamaged
        expr: tidegate_state_damaged == 1
        annotations:
          summary: Stored data was damaged, so the card may be failing. `tidegate status` says what was lost.
      - alert: TidegateRecordsSetAside
        expr: increase(tidegate_sink_set_aside_records_total[1h]) > 0
      - alert: TidegateReadingsNotCounted
        expr: >
          sum without(fate) (rate(tidegate_rule_readings_total{fate=~"late|outliers|rejected|failed"}[15m]))
          > 0.05 * sum without(fate) (rate(tidegate_rule_readings_total[15m]))
        for: 15m
      - alert: TidegateClockNotSet
        expr: tidegate_clock_set == 0
        for: 1h
