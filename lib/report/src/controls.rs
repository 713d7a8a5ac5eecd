//! Which controls the report's figures bear on. The mapping is sguard's own judgement.

use sguard_types::text::counted;

use crate::exceptions::Kind;
use crate::model::{Control, Report};

/// The ids are those of SP 800-53 revision 5, SP 800-171 revision 2, 45 CFR and SOC 2.
pub fn of(report: &Report) -> Vec<Control> {
    let (totals, exceptions, trust) = (&report.totals, &report.exceptions, &report.trust);
    let control = |topic, ids: [&'static str; 4], section, evidence: String, site_duty| {
        let [nist_800_53, nist_800_171, hipaa, soc_2] = ids;
        let evidence = Some(evidence).filter(|it| !it.is_empty());
        Control { topic, nist_800_53, nist_800_171, hipaa, soc_2, evidence, section, site_duty }
    };
    let steps = |topic, event, noun| {
        let steps = report.steps.iter().filter(|it| it.topic == topic && it.event == event);
        counted(steps.count(), noun)
    };

    let mut controls = Vec::new();
    let admitted = counted(totals.admitted, "submission");
    let refused = counted(totals.refused, "request");
    let observed = counted(exceptions.of(Kind::ObserveMode), "span");
    controls.push(control(
        "A class and a verdict for each job",
        ["AC-3, AC-16", "3.1.1, 3.1.2", "164.312(a)(1)", "CC6.1, C1.1"],
        "refusals",
        format!("{admitted} admitted, {refused} refused, {observed} in observe mode"),
        "Classify the data, approve members, require MFA",
    ));
    let users = report.access.iter().flat_map(|class| &class.users);
    let unused = counted(users.filter(|user| user.jobs == 0).count(), "membership");
    controls.push(control(
        "Membership checked again at the start",
        ["AC-2, AC-3", "3.9.2", "164.308(a)(3)(ii)(C)", "CC6.3"],
        "access",
        format!("{} stopped at the start, {unused} unused", counted(totals.held, "job")),
        "Remove leavers in time, and review access",
    ));
    let seconded = report.grants.iter().filter(|it| it.approved_by.is_some()).count();
    controls.push(control(
        "Access for a limited time, and roles",
        ["AC-2(2), AC-5, AC-6", "3.1.4, 3.1.5", "164.308(a)(4)(ii)(B)", "CC6.2, CC6.3"],
        "grants",
        format!("{}, {seconded} with a second approver", counted(report.grants.len(), "grant")),
        "Choose who has each role, and who has root",
    ));
    let (ingests, checks) = (steps("ingest", "begin", "ingest"), steps("verify", "end", "check"));
    let (scans, exports) = (steps("scan", "end", "scan"), steps("export", "release", "export"));
    controls.push(control(
        "Ingest and export of data",
        ["AC-21, SI-7", "3.1.3, 3.1.22", "164.312(c)(1)", "CC6.7, C1.1"],
        "data",
        format!("{ingests}, {checks} of a store, {scans}, {exports} released"),
        "Judge what may be released: a scan does not prove that data is de-identified",
    ));
    let kept = counted(report.stores.iter().filter_map(|it| it.retention_days).count(), "store");
    let held = report.stores.iter().filter(|it| it.legal_hold.is_some()).count();
    let expired = steps("expire", "begin", "deletion");
    controls.push(control(
        "Retention and deletion",
        ["SI-12", "3.8.3", "164.310(d)(2)(i)", "C1.2"],
        "data",
        format!("{kept} with a retention period, {held} under a legal hold, {expired} confirmed"),
        "Set the periods and the holds; expire snapshots and backups; sanitise the drives",
    ));
    let confined = counted(totals.confined_jobs, "job");
    controls.push(control(
        "Where data may flow",
        ["AC-4", "3.1.3", "164.312(a)(1)", "CC6.7"],
        "residency",
        format!("{confined} confined, {} denied", counted(totals.denied_packets, "packet")),
        "Login and transfer hosts, firewalls, encryption in transit",
    ));
    let starts = counted(trust.nodes.iter().map(|it| it.jobs).sum::<u64>(), "start");
    let unattested = counted(exceptions.of(Kind::NotAttested), "failed attestation");
    controls.push(control(
        "Trusted nodes",
        ["CM-6, SI-7, SI-7(9)", "3.4.2", "164.312(c)(1)", "CC6.8, CC7.1"],
        "trust",
        format!("{starts} on a node whose posture was checked first, {unattested}"),
        "Set the requirements; enrol only nodes that are known to be sound; keep the firmware's keys",
    ));
    let baselines = counted(trust.nodes.iter().filter_map(|it| it.baseline_at).count(), "node");
    let changed = exceptions.of(Kind::PartChanged);
    controls.push(control(
        "Inventory of the nodes",
        ["CM-2, CM-8", "3.4.1", "164.310(d)(2)(iii)", "CC6.1, CC7.1"],
        "trust",
        format!("{baselines} with a baseline, {changed} with a change that is not accepted"),
        "Explain each change; list the other hardware and software",
    ));
    let signed = trust.images.iter().filter(|it| it.key.is_some()).count();
    let refusals = counted(trust.steps_refused, "refusal");
    let images = counted(trust.images.len(), "image");
    controls.push(control(
        "Approved images",
        ["CM-7(5), CM-14", "3.4.8, 3.4.9", "", "CC6.8"],
        "images",
        format!("{images} run, {signed} of them signed; {refusals} of a step"),
        "Build, scan and sign the images; a job can still run any program by itself",
    ));
    let gpus = counted(totals.gpus_wiped, "GPU wipe");
    controls.push(control(
        "Nothing left in shared resources",
        ["SC-4, SC-39", "3.13.4", "164.310(d)(2)(ii)", "CC6.1"],
        "wipes",
        format!("{confined} with private temporary files, {gpus}"),
        "Decide on sharing nodes; patch kernels, drivers and firmware",
    ));
    let key_removals = report.wipes.iter().filter(|(method, _)| method.ends_with("key-removal"));
    let keys: u64 = key_removals.map(|(_, count)| count).sum();
    controls.push(control(
        "Encrypted scratch",
        ["SC-12, SC-13, SC-28(1)", "3.13.10, 3.13.11, 3.13.16", "164.312(a)(2)(iv)", "CC6.1"],
        "wipes",
        format!("{} destroyed", counted(keys, "scratch key")),
        "FIPS-validated modules; shared storage, swap and backups",
    ));
    let receipts = counted(totals.receipts, "receipt");
    controls.push(control(
        "Sanitisation, with receipts",
        ["MP-6, MP-6(1)", "3.8.3", "164.310(d)(2)(ii)", "CC6.5, C1.2"],
        "wipes",
        format!("{receipts}, {} missing", exceptions.of(Kind::NoReceipt)),
        "Approve the methods, dispose of drives, follow up what is missing",
    ));
    let (records, jobs) = (counted(totals.records, "record"), counted(totals.jobs, "job"));
    let files = counted(totals.files_recorded, "file access");
    let unlogged = counted(exceptions.of(Kind::NotInLog), "job");
    let accounting = match report.accounting_compared {
        true => format!("{unlogged} known only to Slurm's accounting"),
        false => "not compared with Slurm's accounting".into(),
    };
    controls.push(control(
        "Who ran what, where and when",
        ["AU-2, AU-3, AU-8, AU-12", "3.3.1, 3.3.2", "164.312(b)", "CC7.2"],
        "jobs",
        format!("{records}, {jobs}, {files}; {accounting}"),
        "One account for each person, synchronised clocks, logs of logins and of access outside jobs",
    ));
    let findings = counted(exceptions.of(Kind::BrokenChain), "finding");
    controls.push(control(
        "A log that shows tampering",
        ["AU-5, AU-9, AU-9(3)", "3.3.4, 3.3.8", "164.312(b)", "CC7.2"],
        "log",
        format!("{} checked, {findings}", counted(report.hosts.len(), "chain")),
        "Keep a copy and the keys beyond the reach of the cluster's root; set the retention (AU-11)",
    ));
    controls.push(control(
        "Review of the log",
        ["AU-6, AU-7", "3.3.6", "164.308(a)(1)(ii)(D)", "CC7.2"],
        "exceptions",
        format!("This report, with {}", counted(exceptions.total(), "exception")),
        "Read it, act on it, and record the review",
    ));
    let commands = counted(report.commands.iter().map(|it| it.count).sum::<u64>(), "admin command");
    controls.push(control(
        "Privileged actions and overrides",
        ["AC-6(9)", "3.1.7", "164.312(a)(2)(ii)", "CC6.3, CC8.1"],
        "changes",
        format!("{commands}, {}", counted(totals.overrides, "override")),
        "Name the approvers and review each use; log what root does outside sguard",
    ));
    let changes = counted(report.policy_changes.len(), "change");
    let doctor_runs = counted(report.checks.iter().map(|it| it.runs).sum::<u64>(), "run");
    controls.push(control(
        "Changes of the policy",
        ["CM-3, CM-6", "3.4.2, 3.4.3", "164.316(b)(1)", "CC7.1, CC8.1"],
        "changes",
        format!("{changes}, each with its digest; {doctor_runs} of sguard doctor"),
        "Approve changes and keep each version; HIPAA asks for six years",
    ));
    let incidents = counted(report.incidents.len(), "incident");
    let overdue = exceptions.of(Kind::RepairOverdue);
    controls.push(control(
        "Monitoring of the nodes",
        ["SI-4, CA-7", "3.12.3", "", "CC7.2"],
        "incidents",
        format!("{incidents}, {overdue} open past the repair target"),
        "Repairs, and the response to incidents",
    ));
    controls.push(control(
        "Every other control",
        ["All others"; 4],
        "",
        String::new(),
        "Among them risk analysis, the security plan, business associate agreements, training, physical security and notice of breaches",
    ));
    controls
}
