# Three tiers: everything becomes a ticket, what is critical pages at once, and what has stayed
# critical for an hour goes to whoever answers for the cluster. Put in your own receivers.
route:
  receiver: tickets
  group_by: [alertname]
  group_wait: 30s
  repeat_interval: 24h
  routes:
    - receiver: tickets
      continue: true
    - receiver: on-call
      matchers: ['severity="critical"']
      group_wait: 10s
      repeat_interval: 1h
      continue: true
    - receiver: management
      matchers: ['severity="critical"']
      # Each alert waits its own hour, and is dropped if it ends before.
      group_by: ["..."]
      group_wait: 1h

inhibit_rules:
  # The breaker's one alert stands for all the nodes that it keeps in service.
  - source_matchers: ['alertname="SguardBreakerOpen"']
    target_matchers: ['alertname="SguardFaultInService"', 'drain="blocked"']

receivers:
  - name: tickets
    webhook_configs: [{url: "http://localhost:5001/tickets"}]
  - name: on-call
    webhook_configs: [{url: "http://localhost:5001/on-call"}]
  - name: management
    webhook_configs: [{url: "http://localhost:5001/management"}]
