rule_files: [../../contrib/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="waybill", instance="a"}', values: 1x10 0x10}
      - {series: 'waybill_health_ok{job="waybill", instance="a", check="leases", severity="critical"}', values: 1 0x9}
      - {series: 'waybill_health_ok{job="waybill", instance="b", check="leases", severity="critical"}', values: 1 0x9}
    alert_rule_test:
      - {eval_time: 3m, alertname: WaybillHealthCheckFails}
      - eval_time: 8m
        alertname: WaybillHealthCheckFails
        exp_alerts:
          - exp_labels: {job: waybill, check: leases, severity: critical}
            exp_annotations:
              summary: Waybill's leases check fails.
              description: '"waybill status" says what to do.'
      - {eval_time: 8m, alertname: WaybillDown}
      - eval_time: 15m
        alertname: WaybillDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Waybill daemon answers, so no job runs and none is reaped.
              description: Run "systemctl status waybill".
