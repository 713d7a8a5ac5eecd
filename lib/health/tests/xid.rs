//! Each kind of line in which the driver reports a fault, and what a job can do to one.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sguard_health::{Scanner, message_of};
use sguard_policy::HealthSettings;

fn found(log: &str) -> String {
    let mut scanner = Scanner::default();
    let events = (1..).zip(log.lines()).filter_map(|(at, line)| scanner.scan(at, message_of(line)));
    let settings = HealthSettings::default();
    let shown =
        events.map(|it| format!("{}: {} {} {}", it.line, it.code, it.pci, it.response(&settings)));
    Vec::from_iter(shown).join("; ")
}

const PREFIXES: [&str; 13] = [
    "",
    "[  812.004417] ",
    "[  812.004417] [ T2210] ",
    "<4>[  812.004417] ",
    "[Tue Mar  3 09:12:44 2026] ",
    "2026-03-03T09:12:44,004417+01:00 ",
    "kern  :warn  : 2026-03-03T09:12:44,004417+01:00 ",
    "kernel: ",
    "Mar  3 09:12:44 gpu7 kernel: ",
    "mär 03 09:12:44 gpu7 kernel: [  812.004417] ",
    "[  812.004417] gpu7 kernel: ",
    "2026-03-03T09:12:44.004417+01:00 gpu7 kernel: ",
    "4,9120,812004417,-;",
];

#[test]
fn each_kind_of_message_is_read_behind_each_prefix() {
    let link = "XC0 i0 Link 02 (0x00000001 0x00000000)";
    for (message, expected) in [
        (
            "NVRM: Xid (PCI:0000:5e:00): 13, pid='<unknown>', name=<unknown>, Graphics Exception",
            "Xid 13 0000:5e:00 ignore",
        ),
        ("NVRM: Xid (0000:5E:00): 31, Ch 00000003", "Xid 31 0000:5e:00 ignore"),
        (
            "NVRM: Xid (PCI:0018:02:00): 45, pid=7, name=a, caused by previous Xid 79",
            "Xid 45 0018:02:00 ignore",
        ),
        (
            "NVRM: Xid (PCI:0000:5e:00 GPU-I:03 GPU-CI:00): 94, pid=7, Contained",
            "Xid 94 0000:5e:00 warn",
        ),
        ("NVRM: Xid (PCI:0000:5e:00): 48", "Xid 48 0000:5e:00 drain"),
        ("NVRM: Xid (PCI:0000:5e:00): 999, new", "Xid 999 0000:5e:00 warn"),
        (
            &format!("NVRM: Xid (PCI:0000:5e:00): 145, RLW_SRC Nonfatal {link}"),
            "Xid 145 0000:5e:00 warn",
        ),
        (
            &format!("NVRM: Xid (PCI:0000:5e:00): 149, NETIR  Fatal   {link}"),
            "Xid 149 0000:5e:00 drain",
        ),
        (
            "NVRM: Xid (PCI:0000:5e:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (Reset)",
            "Xid 154 0000:5e:00 drain",
        ),
        (
            "NVRM: Xid (PCI:0000:5e:00): 154, GPU recovery action changed from 0x1 (Reset) to 0x0 (None)",
            "Xid 154 0000:5e:00 ignore",
        ),
        (
            "NVRM: Xid (PCI:0000:5e:00): 154, GPU recovery action changed from 0x0 (None) to 0x5 (IMEX)",
            "Xid 154 0000:5e:00 warn",
        ),
        ("NVRM: GPU 0000:5e:00.0: GPU has fallen off the bus.", "Xid 79 0000:5e:00 drain"),
        ("NVRM: GPU at 0000:5e:00.0 has fallen off the bus.", "Xid 79 0000:5e:00 drain"),
        (
            r"NVRM: The NVIDIA GPU 0000:5e:00.0\x0aNVRM: (PCI ID: 10de:2330) has\x0aNVRM: fallen off the bus",
            "Xid 79 0000:5e:00 drain",
        ),
        (
            "NVRM: The NVIDIA GPU 0000:5e:00.0#012NVRM: (PCI ID: 10de:2330) has#012NVRM: fallen off the bus",
            "Xid 79 0000:5e:00 drain",
        ),
        (
            "nvidia-nvswitch2: SXid (PCI:0000:09:00.0): 20034, Fatal, Link 3",
            "SXid 20034 0000:09:00 drain",
        ),
        (
            "nvidia-nvswitch2: SXid (PCI:0000:09:00.0): 22013, Non-fatal, Link 3",
            "SXid 22013 0000:09:00 warn",
        ),
        (
            "nvidia-nvswitch2: SXid (PCI:0000:09:00.0): 20034, Severity 1 Engine 2",
            "SXid 20034 0000:09:00 ignore",
        ),
        (
            "nvidia-nvswitch2: SXid (PCI:0000:09:00.0): 12028, Data {0x1, 0x2}",
            "SXid 12028 0000:09:00 ignore",
        ),
        ("NVRM: GPU at PCI:0000:5e:00: GPU-00000000-0000-4000-8000-000000000000", ""),
        ("NVRM: GPU 0000:5e:00.0: Opening GPU with minor number 2", ""),
        ("NVRM: The NVIDIA GPU 0000:5e:00.0 (PCI ID: 10de:2330) is not supported", ""),
        ("NVRM: _kgspLogXid119: see above", ""),
        ("nvidia-nvswitch2: open (major=508)", ""),
        ("r8169 0000:02:00.0 eth1: RTL8168h, XID 541, IRQ 60", ""),
        ("a.out[71]: segfault at 0 in x kernel: [1] NVRM: Xid (PCI:0000:5e:00): 79, x", ""),
    ] {
        let expected = if expected.is_empty() { String::new() } else { format!("1: {expected}") };
        for prefix in PREFIXES {
            assert_eq!(found(&format!("{prefix}{message}\r\n")), expected, "{prefix}{message}");
        }
    }
}

#[test]
fn each_code_has_its_default() {
    let drains = [46, 48, 54, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 154, 155, 156, 158];
    for code in 1..200 {
        let expected = match code {
            13 | 31 | 43 | 45 => "ignore",
            _ if drains.contains(&code) => "drain",
            _ => "warn",
        };
        assert!(
            found(&format!("NVRM: Xid (PCI:0000:5e:00): {code}, x")).ends_with(expected),
            "{code}"
        );
    }
}

#[test]
fn a_report_over_three_lines_is_one_fault() {
    let begun =
        "[1.0] up\n[2.0] NVRM: The NVIDIA GPU 0000:5e:00.0\n      NVRM: (PCI ID: 10de:2330) has\n";
    assert_eq!(
        found(&format!("{begun}      NVRM: fallen off the bus")),
        "2: Xid 79 0000:5e:00 drain"
    );
    assert_eq!(found(&format!("{begun}NVRM: no support\nNVRM: fallen off the bus")), "");
}

#[test]
fn a_line_that_a_program_wrote_is_no_fault() {
    for prefix in [
        "12,9120,812004417,-;",
        "Mar  3 09:12:44 gpu7 student: ",
        "Mar  3 09:12:44 gpu7 a[7]: kernel: ",
    ] {
        assert_eq!(found(&format!("{prefix}NVRM: Xid (PCI:0000:5e:00): 79, x")), "");
    }
}

/// Up to 15 bytes, of pieces that mean something in a line.
fn name() -> impl Strategy<Value = String> {
    let pieces = [
        "Fatal ",
        " Nonfatal ",
        "XC0 ",
        "i0 ",
        "Link ",
        " to 0x0 ",
        " to 0x2 ",
        "): 79,",
        ", ",
        "NVRM: ",
        "Xid (",
        ";",
        "]",
        "kernel: ",
        "\n",
        "GPU ",
        "é",
    ];
    let joined = prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..6);
    joined.prop_map(|pieces| {
        String::from_utf8_lossy(&pieces.concat().bytes().take(15).collect::<Vec<_>>()).into()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_jobs_name_neither_forges_a_fault_nor_hides_one(name in name(), kind in 0..6_usize) {
        let (code, text) = [
            (13, "Graphics Exception"),
            (79, "GPU has fallen off the bus."),
            (145, "RLW_SRC Nonfatal XC0 i0 Link 02"),
            (149, "NETIR Fatal XC0 i0 Link 02"),
            (149, "of a form that is new"),
            (154, "GPU recovery action changed from 0x0 (None) to 0x1 (Reset)"),
        ][kind];
        // As /dev/kmsg has it, where the daemon reads.
        let with = |name: &str| found(&format!("4,1,1,-;NVRM: Xid (PCI:0000:5e:00): {code}, pid=7, name={name}, {text}"));
        prop_assert_eq!(with(&name.replace('\n', r"\x0a")), with("plain"));
        prop_assert_eq!(found(&format!("6,1,1,-;{name}[7]: segfault at 0")), "");
    }

    #[test]
    fn a_line_that_is_cut_or_garbled_never_panics_and_yields_at_most_one_event(
        prefix in prop::sample::select(PREFIXES.to_vec()), at in 0..90_usize, cut in 0..20_usize, noise in "\\PC{0,6}",
        message in prop::sample::select(vec![
            "NVRM: Xid (PCI:0000:5e:00 GPU-I:03): 149, pid=7, name=a, NETIR Fatal XC0 i0 Link 02",
            "nvidia-nvswitch2: SXid (PCI:0000:09:00.0): 20034, Fatal, Link 3",
            "NVRM: GPU at 0000:5e:00.0 has fallen off the bus.",
        ]),
    ) {
        let line = Vec::from_iter(format!("{prefix}{message}").chars());
        let garbled = line.iter().take(at).copied().chain(noise.chars()).chain(line.iter().skip(at + cut).copied());
        let shown = found(&String::from_iter(garbled));
        prop_assert!(shown.is_ascii() && !shown.contains(';'), "{}", shown);
    }
}
