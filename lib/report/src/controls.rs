//! Which controls the report's figures bear on. The mapping is sguard's own judgement.

use crate::exceptions::Kind;
use crate::model::{Control, Report};

/// The ids are those of SP 800-53 revision 5, SP 800-171 revision 2, 45 CFR and SOC 2.
pub fn of(report: &Report) -> Vec<Control> {
    let (totals, exceptions, trust) = (&report.totals, &report.exceptions, &report.trust);
    let control = |topic, ids: [&'static str; 4], section, evidence, site_duty| {
        let [nist_800_53, nist_800_171, hipaa, soc_2] = ids;
        Control { topic, nist_800_53, nist_800_171, hipaa, soc_2, evidence, section, site_duty }
    };
    let unused =
        report.access.iter().flat_map(|class| &class.users).filter(|user| user.jobs == 0).count();
    let keys: u64 = report
        .wipes
        .iter()
        .filter(|(method, _)| method.ends_with("key-removal"))
        .map(|(_, count)| count)
        .sum();
    let commands: u64 = report.commands.iter().map(|it| it.count).sum();
    let accounting = match report.accounting_compared {
        true => {
            format!("{} job(s) known only to Slurm's accounting", exceptions.of(Kind::NotInLog))
        }
        false => "not compared with Slurm's accounting".into(),
    };
    let steps = |topic, event| {
        report.steps.iter().filter(|it| it.topic == topic && it.event == event).count()
    };
    vec![
        control(
            "A class and a verdict for each job",
            ["AC-3, AC-16", "3.1.1, 3.1.2", "164.312(a)(1)", "CC6.1, C1.1"],
            "refusals",
            Some(format!(
                "{} submission(s) admitted, {} request(s) refused, {} span(s) in observe mode",
                totals.admitted,
                totals.refused,
                exceptions.of(Kind::ObserveMode)
            )),
            "Classify the data, approve members, require MFA",
        ),
        control(
            "Membership checked again at the start",
            ["AC-2, AC-3", "3.9.2", "164.308(a)(3)(ii)(C)", "CC6.3"],
            "access",
            Some(format!(
                "{} job(s) stopped at their start, {unused} membership(s) unused",
                totals.held
            )),
            "Remove leavers in time, and review access",
        ),
        control(
            "Access for a limited time, and roles",
            ["AC-2(2), AC-5, AC-6", "3.1.4, 3.1.5", "164.308(a)(4)(ii)(B)", "CC6.2, CC6.3"],
            "grants",
            Some(format!(
                "{} grant(s), {} with a second approver",
                report.grants.len(),
                report.grants.iter().filter(|it| it.approved_by.is_some()).count()
            )),
            "Choose who has each role, and who has root",
        ),
        control(
            "Data's way in and out",
            ["AC-21, SI-7", "3.1.3, 3.1.22", "164.312(c)(1)", "CC6.7, C1.1"],
            "data",
            Some(format!(
                "{} ingest(s), {} check(s) of a store, {} scan(s), {} export(s) released",
                steps("ingest", "begin"),
                steps("verify", "end"),
                steps("scan", "end"),
                steps("export", "release")
            )),
            "Judge what may be released: a scan does not prove that data is de-identified",
        ),
        control(
            "Retention and deletion",
            ["SI-12", "3.8.3", "164.310(d)(2)(i)", "C1.2"],
            "data",
            Some(format!(
                "{} store(s) with a retention period, {} under a legal hold, {} deletion(s) confirmed",
                report.stores.iter().filter(|it| it.retention_days.is_some()).count(),
                report.stores.iter().filter(|it| it.legal_hold.is_some()).count(),
                steps("expire", "begin")
            )),
            "Set the periods and the holds; expire snapshots and backups; sanitise the drives",
        ),
        control(
            "Where data may flow",
            ["AC-4", "3.1.3", "164.312(a)(1)", "CC6.7"],
            "residency",
            Some(format!(
                "{} job(s) confined, {} packet(s) denied",
                totals.confined_jobs, totals.denied_packets
            )),
            "Login and transfer hosts, firewalls, encryption in transit",
        ),
        control(
            "Trusted nodes",
            ["CM-6, SI-7, SI-7(9)", "3.4.2", "164.312(c)(1)", "CC6.8, CC7.1"],
            "trust",
            Some(format!(
                "{} start(s) on a node that was measured for it, {} failed attestation(s)",
                trust.nodes.iter().map(|it| it.jobs).sum::<u64>(),
                exceptions.of(Kind::NotAttested)
            )),
            "Set the requirements; enrol only nodes that are known to be sound; keep the firmware's keys",
        ),
        control(
            "Inventory of the nodes",
            ["CM-2, CM-8", "3.4.1", "164.310(d)(2)(iii)", "CC6.1, CC7.1"],
            "trust",
            Some(format!(
                "{} node(s) with a baseline, {} with a change that is not accepted",
                trust.nodes.iter().filter(|it| it.baseline_at.is_some()).count(),
                exceptions.of(Kind::PartChanged)
            )),
            "Explain each change; list the other hardware and software",
        ),
        control(
            "Approved images",
            ["CM-7(5), CM-14", "3.4.8, 3.4.9", "", "CC6.8"],
            "images",
            Some(format!(
                "{} image(s) run, {} of them signed; {} refusal(s) of a step",
                trust.images.len(),
                trust.images.iter().filter(|it| it.key.is_some()).count(),
                trust.steps_refused
            )),
            "Build, scan and sign the images; a job can still run any program by itself",
        ),
        control(
            "Nothing left in shared resources",
            ["SC-4, SC-39", "3.13.4", "164.310(d)(2)(ii)", "CC6.1"],
            "wipes",
            Some(format!(
                "{} job(s) with private temporary files, {} GPU wipe(s)",
                totals.confined_jobs, totals.gpus_wiped
            )),
            "Decide on sharing nodes; patch kernels, drivers and firmware",
        ),
        control(
            "Encrypted scratch",
            ["SC-12, SC-13, SC-28(1)", "3.13.10, 3.13.11, 3.13.16", "164.312(a)(2)(iv)", "CC6.1"],
            "wipes",
            Some(format!("{keys} scratch key(s) destroyed")),
            "FIPS-validated modules; shared storage, swap and backups",
        ),
        control(
            "Sanitisation, with receipts",
            ["MP-6, MP-6(1)", "3.8.3", "164.310(d)(2)(ii)", "CC6.5, C1.2"],
            "wipes",
            Some(format!(
                "{} receipt(s), {} missing",
                totals.receipts,
                exceptions.of(Kind::NoReceipt)
            )),
            "Approve the methods, dispose of drives, follow up what is missing",
        ),
        control(
            "Who ran what, where and when",
            ["AU-2, AU-3, AU-8, AU-12", "3.3.1, 3.3.2", "164.312(b)", "CC7.2"],
            "jobs",
            Some(format!(
                "{} record(s), {} job(s), {} file access(es); {accounting}",
                totals.records, totals.jobs, totals.files_recorded
            )),
            "One account for each person, synchronised clocks, logs of logins and of access outside jobs",
        ),
        control(
            "A log that shows tampering",
            ["AU-5, AU-9, AU-9(3)", "3.3.4, 3.3.8", "164.312(b)", "CC7.2"],
            "log",
            Some(format!(
                "{} chain(s) checked, {} finding(s)",
                report.hosts.len(),
                exceptions.of(Kind::BrokenChain)
            )),
            "Keep a copy and the keys beyond the reach of the cluster's root; set the retention (AU-11)",
        ),
        control(
            "Review of the log",
            ["AU-6, AU-7", "3.3.6", "164.308(a)(1)(ii)(D)", "CC7.2"],
            "exceptions",
            Some(format!("This report, with {} exception(s)", exceptions.total())),
            "Read it, act on it, and record the review",
        ),
        control(
            "Privileged actions and overrides",
            ["AC-6(9)", "3.1.7", "164.312(a)(2)(ii)", "CC6.3, CC8.1"],
            "changes",
            Some(format!("{commands} admin command(s), {} override(s)", totals.overrides)),
            "Name the approvers and review each use; log what root does outside sguard",
        ),
        control(
            "Changes of the policy",
            ["CM-3, CM-6", "3.4.2, 3.4.3", "164.316(b)(1)", "CC7.1, CC8.1"],
            "changes",
            Some(format!(
                "{} change(s), each with its digest; {} run(s) of sguard doctor",
                report.policy_changes.len(),
                report.checks.iter().map(|it| it.runs).sum::<u64>()
            )),
            "Approve changes and keep each version; HIPAA asks for six years",
        ),
        control(
            "Monitoring of the nodes",
            ["SI-4, CA-7", "3.12.3", "", "CC7.2"],
            "incidents",
            Some(format!(
                "{} incident(s), {} open past the repair target",
                report.incidents.len(),
                exceptions.of(Kind::RepairOverdue)
            )),
            "Repairs, and the response to incidents",
        ),
        control(
            "Every other control",
            ["All others"; 4],
            "",
            None,
            "Among them risk analysis, the security plan, business associate agreements, training, physical security and notice of breaches",
        ),
    ]
}
