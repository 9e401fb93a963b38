# Prometheus rules for Waybill. They expect its scrape job to be called "waybill".
# Every daemon reports the same queue, so those series are folded into one.
groups:
  - name: waybill
    rules:
      - alert: WaybillDown
        expr: absent(up{job="waybill"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Waybill daemon answers, so no job runs and none is reaped.
          description: Run "systemctl status waybill".

      - alert: WaybillQueueUnreachable
        expr: waybill_queue_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the queue's database."
          description: Run "waybill check" there.

      - alert: WaybillHealthCheckFails
        expr: min without (instance) (waybill_health_ok) == 0
        for: 5m
        annotations:
          summary: "Waybill's {{ $labels.check }} check fails."
          description: '"waybill status" says what to do.'

      - alert: WaybillJobAbandoned
        expr: sum without (instance) (increase(waybill_attempts_total{outcome="abandoned"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A job was abandoned, so its rows were not applied.
          description: Read its last_error in waybill.job.

      - alert: WaybillRowsRejected
        expr: sum without (instance) (increase(waybill_rows_rejected_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A job set rows aside.
          description: They are in waybill.reject.
