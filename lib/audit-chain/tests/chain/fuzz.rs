//! `PROPTEST_CASES` makes it a long run.

use std::fs;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use sguard_audit_chain::{Rotate, Trust, entries, verify, verify_and};

use crate::host::{DAY, Host, rehash};

static INTACT: LazyLock<(Vec<Vec<u8>>, Trust)> = LazyLock::new(|| {
    let host = Host::with_records(3);
    host.after(DAY, Rotate::FileAndKey);
    host.add(5..=6);
    host.enrol();
    let text: String = host.files().iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let trust =
        Trust { anchors: vec![host.report().end], silent_after: Some(DAY), ..host.trust.take() };
    (text.lines().map(Into::into).collect(), trust)
});

fn insertion() -> impl Strategy<Value = Vec<u8>> {
    let words: [&[u8]; 9] = [
        b"\n",
        b"\0",
        b"\"",
        b"0",
        b"9999",
        b"18446744073709551615",
        b"\xff",
        b"{\"event.sequence\":",
        b",\"event.hash\":\"",
    ];
    prop_oneof![
        8 => select(words.to_vec()).prop_map(Vec::from),
        8 => prop::collection::vec(any::<u8>(), 0..4),
        1 => (0..100_000_usize).prop_map(|length| vec![b'['; length]),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// A mutant that gets a fitting hash reaches the code behind that check.
    #[test]
    fn no_damage_crashes_a_reader_passes_as_whole_or_hides_an_untouched_record(
        edits in prop::collection::vec((any::<Index>(), prop_oneof![0..150_usize, 0..700_usize], 0..20_usize, insertion(), any::<bool>()), 1..4),
        is_appended: bool,
    ) {
        let (intact, trust) = &*INTACT;
        let mut lines = intact.clone();
        for (line, at, removed, inserted, is_rehashed) in edits {
            let line = line.get_mut(&mut lines);
            line.splice(at.min(line.len())..(at + removed).min(line.len()), inserted);
            if is_rehashed {
                *line = rehash(line);
            }
        }
        if is_appended {
            lines.splice(..0, intact.clone());
        }
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("n1")).unwrap();
        fs::write(dir.path().join("n1/audit.jsonl"), lines.join(&b'\n')).unwrap();

        let mut seen = Vec::new();
        let report = verify_and(dir.path(), trust, |_, line| seen.push(line.to_vec())).unwrap().remove(0);
        prop_assert!(!report.findings.is_empty() || seen == *intact);
        report.findings.iter().for_each(|finding| drop(finding.to_string()));
        verify(dir.path(), &Trust::default()).unwrap();
        let read = Vec::from_iter(entries(dir.path(), None, |_, _| true).unwrap().0.map(Result::unwrap));
        for line in intact.iter().filter(|line| lines.contains(line)) {
            prop_assert!(read.iter().any(|entry| entry.line.as_bytes() == line));
        }
    }
}
