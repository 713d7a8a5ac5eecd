# Each alert has a row in docs/runbooks.md.
groups:
  - name: sguard
    rules:
      - alert: SguardNodeFaulty
        expr: sguard_node_out_since_seconds{standing=~"faulty|held"} or sguard_node_fault{grade="fatal", drain="hidden"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is drained until an admin repairs it"
      - alert: SguardNodeCannotStartJobs
        expr: sguard_start_fault
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has the start fault \"{{ $labels.fault }}\""
      - alert: SguardFaultDoesNotPass
        expr: sguard_node_out_since_seconds{standing="passing"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has been drained for a temporary fault for 30 minutes"
      - alert: SguardNodeDirty
        expr: sguard_node_out_since_seconds{standing="dirty"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} may still hold sensitive data"
      - alert: SguardNodeQuarantined
        expr: sguard_node_out_since_seconds{standing="quarantined"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is quarantined"
      - alert: SguardBreakerOpen
        expr: sguard_breaker_open == 1
        labels: {severity: critical}
        annotations:
          summary: "The fleet breaker is open: temporary faults drain no more nodes"
      - alert: SguardDrainFails
        expr: sguard_node_fault{grade!="warning", drain="failed"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} could not be drained for {{ $labels.fault }}"
      - alert: SguardFaultInService
        expr: sguard_node_fault{grade!="warning", drain=~"blocked|observed"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is in service with {{ $labels.fault }}"
      - alert: SguardNodeWarning
        expr: sguard_node_fault{grade="warning"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has {{ $labels.fault }}"
      - alert: SguardGpuIdle
        expr: sguard_gpu_idle_seconds > 1800
        labels: {severity: info}
        annotations:
          summary: "Job {{ $labels.hpc_job }} has left GPU {{ $labels.gpu }} of {{ $labels.Hostname }} idle for half an hour"
      - alert: SguardIncidentStepFailed
        expr: increase(sguard_incident_steps_total{outcome="failure"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A requeue or a hook has failed on {{ $labels.instance }}"
      - alert: SguardManyRefusals
        expr: sum(increase(sguard_refusals_total[15m])) > 100
        labels: {severity: warning}
        annotations:
          summary: "Over 100 jobs were refused in 15 minutes"
      - alert: SguardPolicyBroken
        expr: sguard_policy_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the policy file"
      - alert: SguardNodeUnwatched
        expr: sguard_kernel_log_readable == 0 or sguard_gpus_released == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} cannot read its kernel log or its GPUs, so faults can be missed"
      - alert: SguardSlurmctldDown
        expr: sguard_slurmctld_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "slurmctld does not answer {{ $labels.instance }}"
      - alert: SguardDaemonDown
        expr: up{job=~"sguard.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The sguard daemon on {{ $labels.instance }} does not answer"
  - name: sguard-trust
    rules:
      - alert: SguardNodeUnfit
        expr: max without (class) (sguard_node_lacks{requirement!="attested"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} does not meet {{ $labels.requirement }}"
      - alert: SguardNodeNotAttested
        expr: max without (class) (sguard_node_lacks{requirement="attested"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is not attested"
      - alert: SguardPartChanged
        expr: sguard_inventory_changes > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} differs from its inventory baseline"
      - alert: SguardTrustFailing
        expr: sguard_trust_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot keep jobs off the nodes that fail their class's requirements"
  - name: sguard-evidence
    rules:
      - alert: SguardRepeatedRefusals
        expr: sguard_refusals_of_one_user >= 10
        labels: {severity: warning}
        annotations:
          summary: "One user was refused {{ $value }} times in 15 minutes"
      - alert: SguardEgressBurst
        expr: increase(sguard_denied_packets_total[5m]) > 200
        labels: {severity: warning}
        annotations:
          summary: "The firewall on {{ $labels.instance }} refuses many packets of a job"
      - record: cluster:files_opened:max_increase10m
        expr: max(increase(sguard_files_opened_total[10m]))
      # Fires at three times the highest rate that any node has had in the past week.
      - alert: SguardManyFilesOpened
        expr: >-
          increase(sguard_files_opened_total[10m]) > 1000 unless increase(sguard_files_opened_total[10m])
          <= 3 * scalar(max_over_time(cluster:files_opened:max_increase10m[7d] offset 15m))
        labels: {severity: warning}
        annotations:
          summary: "Jobs on {{ $labels.instance }} open unusually many files in a recorded store"
      - alert: SguardPolicyChanged
        expr: sguard_policy_changed_seconds > 0 and time() - sguard_policy_changed_seconds < 900
        labels: {severity: info}
        annotations:
          summary: "The policy has changed"
      - alert: SguardHostSilent
        expr: sguard_audit_silent == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No audit records arrive from {{ $labels.host }}"
      - alert: SguardChainBroken
        expr: sguard_audit_findings > 0
        labels: {severity: critical}
        annotations:
          summary: "The audit chain of {{ $labels.host }} does not verify"
      - alert: SguardAuditDiskFull
        expr: sguard_audit_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "The audit log's disk on {{ $labels.instance }} is full"
      # The second line is for a host that comes back from a reboot with a count.
      - alert: SguardRecordsLost
        expr: >
          increase(sguard_audit_lost_records_total[1h]) > 0
          or (sguard_audit_lost_records_total > 0 unless sguard_audit_lost_records_total offset 1h)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost audit records"
      - alert: SguardAuditFailing
        expr: sguard_audit_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot {{ $labels.step }} audit records"
      - alert: SguardOverride
        expr: sguard_override_ends_seconds > 0 and time() < sguard_override_ends_seconds + 900
        labels: {severity: critical}
        annotations:
          summary: "An admin has overridden a policy rule"
      - alert: SguardGrantsFailing
        expr: sguard_grants_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Grants cannot be read, or the jobs of an ended grant cannot be cancelled"
