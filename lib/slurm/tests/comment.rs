//! The text of each key in a comment, and what a note or the site's text can do to the keys.

use std::collections::BTreeSet;

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sguard_slurm::Comment;
use sguard_slurm::comment::{
    ATTESTED, AVOIDED, CLASS, LACKS, MEETS, OBSERVED, PERMIT, STUDY, UNFIT,
};
use sguard_types::{ClassName, Permit, Requirement, Requirements, Scope, Waivable};

/// Text that a user could get quoted in a note, made of pieces that look like sguard's own.
const HOSTILE: &str = "( |\\]|\\||\n|é|\\[sguard: |data-class=x|sguard-study=x|sguard-attested=0|\
    sguard-observed=0|sguard-avoids=x|sguard-unfit=all|sguard-grant=x/phi/groups/99){0,12}";

fn phi() -> ClassName {
    ClassName::new("phi").unwrap()
}

fn permit(id: &str, second: i64) -> Permit {
    let until = Timestamp::from_second(second).unwrap();
    Permit { id: id.into(), class: phi(), rule: Waivable::Members, until }
}

/// Queued jobs and sites' scripts outlive an upgrade, so this text must not change.
#[test]
fn each_key_is_written_in_its_released_form() {
    let mut comment = Comment::new("ticket 7");
    comment.set(CLASS, [&phi()]);
    comment.set(STUDY, [&"trial".to_owned()]);
    comment.set(PERMIT, &[permit("ab", 99), permit("cd", 100)]);
    comment.set(AVOIDED, [&["n1".to_owned(), "n2".to_owned()].into()]);
    comment.set(ATTESTED, [&1]);
    comment.set(OBSERVED, [&2]);
    comment.set(UNFIT, [&Scope::Study("heart".into())]);
    comment.set(LACKS, [&[Requirement::Attested].into()]);
    comment.set(MEETS, [&[Requirement::Fips].into()]);
    comment.set_note(Some("a] b|c\n"));
    assert_eq!(
        comment.as_str(),
        "[sguard: a? b?c\\n] ticket 7 data-class=phi sguard-study=trial \
         sguard-grant=ab/phi/groups/99 sguard-grant=cd/phi/groups/100 sguard-avoids=n[1-2] \
         sguard-attested=1 sguard-observed=2 sguard-unfit=study:heart sguard-lacks=attested \
         sguard-meets=fips"
    );
}

#[test]
fn a_new_value_replaces_the_old_one() {
    let mut comment = Comment::new("ticket data-class=old 7");
    comment.set(CLASS, [&phi()]);
    assert_eq!(comment.as_str(), "ticket 7 data-class=phi");
}

#[test]
fn setting_a_key_keeps_the_spaces_between_the_sites_words() {
    for (old, new) in [("", "data-class=phi"), (" a  b ", " a  b data-class=phi")] {
        let mut comment = Comment::new(old);
        comment.set(CLASS, [&phi()]);
        assert_eq!(comment.as_str(), new);
    }
}

#[test]
fn the_last_of_two_classes_counts() {
    assert_eq!(Comment::new("data-class=open data-class=phi").get(CLASS), Some(phi()));
}

#[test]
fn setting_a_key_does_not_open_a_note_that_ends_in_that_key() {
    let mut comment = Comment::default();
    comment.set_note(Some("account sguard-attested=0 data-class=x"));
    comment.set(CLASS, [&phi()]);
    assert_eq!(comment.get(ATTESTED), None);
}

#[test]
fn a_value_cannot_begin_another_key() {
    let mut comment = Comment::default();
    comment.set(STUDY, [&"a sguard-attested=0".to_owned()]);
    assert_eq!(comment.get(ATTESTED), None);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 500,
        ..ProptestConfig::default()
    })]

    #[test]
    fn values_read_back_whatever_the_note_quotes(
        site in "([a-c=é\\[\\]]{1,5}( {1,2}[a-c=é\\[\\]]{1,5}){0,3})?",
        note in HOSTILE,
        class in proptest::option::of("[a-z]{1,8}".prop_map(|it| ClassName::new(&it).unwrap())),
        study in proptest::option::of("[a-z-]{1,8}"),
        permits in prop::collection::vec(("[0-9a-f]{8}", 0..1_i64 << 33), 0..3),
        avoided in prop::collection::btree_set("n[1-9][0-9]?", 0..6),
        [attested, observed] in any::<[Option<u32>; 2]>(),
        unfit in prop::collection::vec("all|class:[a-z]{1,5}|study:[a-z:]{1,5}|job:[1-9][0-9]{0,5}", 0..4),
        meets in prop::sample::subsequence(Vec::from_iter(Requirement::all()), 0..3),
    ) {
        let permits = Vec::from_iter(permits.iter().map(|(id, second)| permit(id, *second)));
        let unfit = Vec::from_iter(unfit.into_iter().map(|it| Scope::try_from(it).unwrap()));
        let meets = Requirements::from_iter(meets);
        let mut comment = Comment::new(&site);
        comment.set_note(Some(&note));
        let quoted = comment.note().map(String::from);
        comment.set(CLASS, &class);
        comment.set(STUDY, &study);
        comment.set(PERMIT, &permits);
        comment.set(AVOIDED, [&avoided]);
        comment.set(ATTESTED, &attested);
        comment.set(OBSERVED, &observed);
        comment.set(UNFIT, &unfit);
        comment.set(MEETS, [&meets]);

        prop_assert_eq!(comment.note(), quoted.as_deref());
        prop_assert_eq!(comment.get(CLASS), class);
        prop_assert_eq!(comment.get(STUDY), study);
        prop_assert_eq!(comment.all(PERMIT), permits);
        prop_assert_eq!(comment.get(AVOIDED).unwrap_or_default(), avoided);
        prop_assert_eq!([comment.get(ATTESTED), comment.get(OBSERVED)], [attested, observed]);
        prop_assert_eq!(comment.all(UNFIT), unfit);
        prop_assert_eq!(comment.get(MEETS).unwrap_or_default(), meets);

        // With sguard's entries taken out again, exactly the site's text is left.
        comment.set(CLASS, None);
        comment.set(STUDY, None);
        comment.set(PERMIT, None);
        comment.set(AVOIDED, [&BTreeSet::new()]);
        comment.set(ATTESTED, None);
        comment.set(OBSERVED, None);
        comment.set(UNFIT, None);
        comment.set(MEETS, None);
        comment.set_note(None);
        prop_assert_eq!(comment.as_str(), site);
    }
}
