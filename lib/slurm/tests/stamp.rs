//! A stamp's parser, fed with noise.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sguard_slurm::Stamp;

const VALID: &str = r#"{"version":1,"submission":"ab","policy":"cd","mode":"enforce","class":"phi","protections":{"isolation":"node","confine":true,"scratch":"encrypted","gpu_wipe":true,"egress":["10.0.0.0/8:443"],"mail":false}}"#;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 5000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_stamp_is_refused_or_reads_back_with_a_class_that_is_safe_in_a_path(
        at in 0..VALID.len(),
        removed in 0..8usize,
        inserted in r#"[{}\[\]",:/.\\ a-zé0-9]{0,4}"#,
    ) {
        let mut text = VALID.to_owned();
        text.replace_range(at..VALID.len().min(at + removed), &inserted);
        if let Ok(stamp) = Stamp::decode(&text) {
            prop_assert!(stamp.class.iter().all(|class| !class.as_str().contains(['/', '.', ' '])));
            prop_assert_eq!(Stamp::decode(&serde_json::to_string(&stamp).unwrap()).unwrap(), stamp);
        }
    }
}
