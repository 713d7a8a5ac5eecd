# Three tiers: every alert becomes a ticket, a critical alert pages the on-call admin at once, and one
# that has been critical for an hour goes to management. Replace the receivers with your own.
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
      # Each alert waits its own hour, and is dropped if it resolves sooner.
      group_by: ["..."]
      group_wait: 1h

inhibit_rules:
  # While the fleet breaker is open, its alert replaces those of the faulty nodes that stay in service.
  - source_matchers: ['alertname="SguardBreakerOpen"']
    target_matchers: ['alertname="SguardFaultInService"', 'drain="blocked"']

receivers:
  - name: tickets
    webhook_configs: [{url: "http://localhost:5001/tickets"}]
  - name: on-call
    webhook_configs: [{url: "http://localhost:5001/on-call"}]
  - name: management
    webhook_configs: [{url: "http://localhost:5001/management"}]
