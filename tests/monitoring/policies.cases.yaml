# One sample a minute. `5x3` is four samples of 5.
rule_files: [../../helm/backstop/files/alerts.yaml]
tests:
  # BackstopQueueAtRisk
  - name: one replica's finding names the queue, once, and outlasts the finding
    interval: 1m
    input_series:
      - series: backstop_queue_at_risk{namespace="shop", queue="orders", target="orders.dlq", instance="a"}
        values: 0x9 1x1 0x30
      - series: backstop_queue_at_risk{namespace="shop", queue="orders", target="orders.dlq", instance="b"}
        values: 0x40
      - series: backstop_queue_at_risk{namespace="shop", queue="orders", target="orders.retry.due", instance="a"}
        values: 0x40
    alert_rule_test:
      - {alertname: BackstopQueueAtRisk, eval_time: 9m, exp_alerts: []}
      - alertname: BackstopQueueAtRisk
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, queue: orders, target: orders.dlq}
            exp_annotations:
              summary: 'orders: RabbitMQ may delete messages from orders.dlq'
              runbook: docs/alerts.md#backstopqueueatrisk
      - {alertname: BackstopQueueAtRisk, eval_time: 30m, exp_alerts: []}

  # BackstopPolicyCheckFailing
  - name: the management API is away for a moment, and later for good
    interval: 1m
    input_series:
      - series: backstop_policy_check_failing{namespace="shop", instance="a"}
        values: 1x5 0x3 1x20
    alert_rule_test:
      - {alertname: BackstopPolicyCheckFailing, eval_time: 16m, exp_alerts: []}
      - alertname: BackstopPolicyCheckFailing
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, instance: a}
            exp_annotations:
              summary: 'a cannot read the policies from the management API'
              runbook: docs/alerts.md#backstoppolicycheckfailing
