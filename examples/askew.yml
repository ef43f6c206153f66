monitors:
  - name: cpu_vs_orders
    metric: cpu_usage
    by: [host]
    window: 10s
    drivers: [openCount]
    direction: up

receivers:
  - name: chat
    slack: {webhook_url: "${SLACK_WEBHOOK_URL}"}

routes:
  - to: [chat]
