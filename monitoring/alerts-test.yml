# promtool test rules alerts-test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy cluster, and what is over soon, raise nothing
    interval: 1m
    input_series:
      - {series: 'sguard_node_out_since_seconds{node="a", standing="passing"}', values: 1x20 stale}
      - {series: 'sguard_node_fault{node="a", grade="passing", drain="shown"}', values: 1x20 stale}
      - {series: 'sguard_node_fault{node="b", grade="warning", drain="observed"}', values: _x37 1x3}
      - {series: sguard_breaker_open, values: 0x40}
      - {series: 'sguard_node_lacks{node="a", class="x", requirement="attested"}', values: _x37 1x3}
      - {series: sguard_inventory_changes, values: 0x40}
      - {series: sguard_gpu_idle_seconds, values: 0+45x40}
      - {series: 'sguard_incident_steps_total{outcome="success"}', values: 0+1x40}
      - {series: 'sguard_incident_steps_total{outcome="failure"}', values: 3x40}
      - {series: sguard_refusals_total, values: 0+5x40}
      - {series: sguard_policy_valid, values: 1x37 0x3}
      - {series: sguard_kernel_log_readable, values: 1x40}
      - {series: sguard_gpus_released, values: 0x29 1x10}
      - {series: sguard_slurmctld_up, values: 1x39 0}
      - {series: 'up{job="sguard-node"}', values: 1x37 0x3}
      - {series: 'up{job="other"}', values: 0x40}
      - {series: sguard_refusals_of_one_user, values: 9x40}
      - {series: sguard_denied_packets_total, values: 0+30x40}
      - {series: sguard_files_opened_total, values: 0+90x25 2250+250x15}
      - {series: sguard_policy_changed_seconds, values: 0x40}
      - {series: sguard_audit_silent, values: 0x37 1x3}
      - {series: sguard_audit_findings, values: 0x40}
      - {series: sguard_audit_disk_full, values: 0x40}
      - {series: sguard_audit_lost_records_total, values: 0x40}
      - {series: sguard_audit_failing, values: 0x35 1x5}
      - {series: sguard_override_ends_seconds, values: 0x40}
      - {series: sguard_grants_failing, values: 0x39 1}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[40m])
        eval_time: 40m
        exp_samples: []

  - name: each alert fires, with its severity
    interval: 1m
    input_series:
      - {series: 'sguard_node_out_since_seconds{node="a", standing="faulty"}', values: 1x40}
      - {series: 'sguard_node_out_since_seconds{node="b", standing="held"}', values: 1x40}
      - {series: 'sguard_node_out_since_seconds{node="c", standing="passing"}', values: 1x40}
      - {series: 'sguard_node_out_since_seconds{node="d", standing="dirty"}', values: 1x40}
      - {series: 'sguard_node_out_since_seconds{node="e", standing="quarantined"}', values: 1x40}
      - {series: 'sguard_node_fault{node="m", grade="fatal", drain="hidden"}', values: 1x40}
      - {series: 'sguard_node_fault{node="f", grade="fatal", drain="failed"}', values: 1x40}
      - {series: 'sguard_node_fault{node="g", grade="passing", drain="blocked"}', values: 1x40}
      - {series: 'sguard_node_fault{node="h", grade="fatal", drain="observed"}', values: 1x40}
      - {series: 'sguard_node_fault{node="i", grade="warning", drain="not-yet"}', values: 1x40}
      - {series: 'sguard_start_fault{node="n", fault="scratch"}', values: 1x40}
      - {series: sguard_breaker_open, values: 1x40}
      - {series: 'sguard_gpu_idle_seconds{hpc_job="7", gpu="1", Hostname="j"}', values: 0+60x40}
      - {series: 'sguard_incident_steps_total{outcome="failure"}', values: 0x35 1x5}
      - {series: 'sguard_refusals_total{stage="submit"}', values: 0+5x40}
      - {series: 'sguard_refusals_total{stage="node"}', values: 0+5x40}
      - {series: sguard_policy_valid, values: 0x40}
      - {series: 'sguard_kernel_log_readable{node="k"}', values: 0x40}
      - {series: 'sguard_gpus_released{node="l"}', values: 1x40}
      - {series: sguard_slurmctld_up, values: 0x40}
      - {series: 'up{job="sguard-node"}', values: 0x40}
      - {series: sguard_refusals_of_one_user, values: 10x40}
      - {series: sguard_denied_packets_total, values: 0x38 500 500}
      - {series: sguard_files_opened_total, values: 0+90x30 2700+400x10}
      - {series: sguard_policy_changed_seconds, values: 0x30 1830x10}
      - {series: 'sguard_audit_silent{host="a"}', values: 1x40}
      - {series: 'sguard_audit_findings{host="a"}', values: 2x40}
      - {series: sguard_audit_disk_full, values: 1x40}
      - {series: sguard_audit_lost_records_total, values: 0x30 35x10}
      - {series: 'sguard_audit_failing{step="forward"}', values: 1x40}
      - {series: sguard_override_ends_seconds, values: 0x30 1900x10}
      - {series: sguard_grants_failing, values: 1x40}
      - {series: 'sguard_node_lacks{node="a", class="x", requirement="fips"}', values: 1x40}
      - {series: 'sguard_node_lacks{node="a", class="y", requirement="fips"}', values: 1x40}
      - {series: 'sguard_node_lacks{node="a", class="x", requirement="attested"}', values: 1x40}
      - {series: 'sguard_inventory_changes{node="a"}', values: 2x40}
      - {series: sguard_trust_failing, values: 1x40}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SguardNodeFaulty", severity="warning"}', value: 3}
          - {labels: '{alertname="SguardNodeCannotStartJobs", severity="warning"}', value: 1}
          - {labels: '{alertname="SguardFaultDoesNotPass", severity="warning"}', value: 1}
          - {labels: '{alertname="SguardNodeDirty", severity="critical"}', value: 1}
          - {labels: '{alertname="SguardNodeQuarantined", severity="critical"}', value: 1}
          - {labels: '{alertname="SguardBreakerOpen", severity="critical"}', value: 1}
          - {labels: '{alertname="SguardDrainFails", severity="critical"}', value: 1}
          - {labels: '{alertname="SguardFaultInService", severity="warning"}', value: 2}
          - {labels: '{alertname="SguardNodeWarning", severity="warning"}', value: 1}
          - {labels: '{alertname="SguardGpuIdle", severity="info"}', value: 1}
          - {labels: '{alertname="SguardIncidentStepFailed", severity="warning"}', value: 1}
          - {labels: '{alertname="SguardManyRefusals", severity="warning"}', value: 1}
          - {labels: '{alertname="SguardPolicyBroken", severity="warning"}', value: 1}
          - {labels: '{alertname="SguardNodeUnwatched", severity="warning"}', value: 2}
          - {labels: '{alertname="SguardSlurmctldDown", severity="critical"}', value: 1}
          - {labels: '{alertname="SguardDaemonDown", severity="critical"}', value: 1}
          - {labels: '{alertname="SguardRepeatedRefusals", severity="warning"}', value: 1}
          - {labels: '{alertname="SguardEgressBurst", severity="warning"}', value: 1}
          - {labels: '{alertname="SguardManyFilesOpened", severity="warning"}', value: 1}
          - {labels: '{alertname="SguardPolicyChanged", severity="info"}', value: 1}
          - {labels: '{alertname="SguardHostSilent", severity="critical"}', value: 1}
          - {labels: '{alertname="SguardChainBroken", severity="critical"}', value: 1}
          - {labels: '{alertname="SguardAuditDiskFull", severity="critical"}', value: 1}
          - {labels: '{alertname="SguardRecordsLost", severity="critical"}', value: 1}
          - {labels: '{alertname="SguardAuditFailing", severity="warning"}', value: 1}
          - {labels: '{alertname="SguardOverride", severity="critical"}', value: 1}
          - {labels: '{alertname="SguardGrantsFailing", severity="critical"}', value: 1}
          - {labels: '{alertname="SguardNodeUnfit", severity="warning"}', value: 1}
          - {labels: '{alertname="SguardNodeNotAttested", severity="critical"}', value: 1}
          - {labels: '{alertname="SguardPartChanged", severity="warning"}', value: 1}
          - {labels: '{alertname="SguardTrustFailing", severity="warning"}', value: 1}
    alert_rule_test:
      - alertname: SguardGpuIdle
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: info, hpc_job: "7", gpu: "1", Hostname: j}
            exp_annotations: {summary: Job 7 has left GPU 1 of j idle for half an hour}
