//! The keys that describe a class as a whole.

use sguard_types::text::shown_or;
use sguard_types::{Mode, Protections};

use super::Rule;
use crate::syntax::value;

pub const RULES: &[Rule] = &[
    Rule {
        key: "description",
        read: |key, class| key.set(&mut class.description, value::remark),
        show: |class| shown_or(&class.description, "none"),
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "sensitive",
        read: |key, class| {
            if key.get(value::flag) == Some(true) {
                class.sensitive = true;
                class.protections = Protections::SENSITIVE;
            }
        },
        show: |class| class.sensitive.to_string(),
        is_set: |class| class.sensitive,
        is_weaker: |reader, owner| owner.sensitive && !reader.sensitive,
        ..Rule::DEFAULT
    },
    Rule {
        key: "mode",
        read: |key, class| key.set(&mut class.mode, value::choice),
        show: |class| class.mode.to_string(),
        is_weaker: |reader, owner| {
            owner.sensitive && (reader.mode, owner.mode) == (Mode::Observe, Mode::Enforce)
        },
        ..Rule::NO_QUEUE
    },
];
