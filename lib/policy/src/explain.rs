//! A decision together with the rules behind it, as `sguard explain` shows it.

use std::path::PathBuf;

use serde::Serialize;
use sguard_types::{ClassName, Mode, Permit};

use crate::{Admission, Origin, PolicyText, Reason, Refusal, rules};

#[derive(Debug, Serialize)]
pub struct Explanation<'a> {
    pub verdict: &'static str,
    pub class: Option<&'a ClassName>,
    pub class_from: Option<Origin>,
    pub partition: Option<&'a str>,
    /// The rules that the job breaks or, if there are none, the rules that admit the job.
    pub rules: Vec<Citation>,
}

/// A rule, where the policy has it, and what it means for the job.
#[derive(Debug, Serialize)]
pub struct Citation {
    pub file: Option<PathBuf>,
    pub line: Option<usize>,
    pub message: String,
    pub remedy: Option<String>,
    pub rule: String,
}

impl Citation {
    fn new(rule: impl Into<String>, message: &str, remedy: Option<&str>) -> Self {
        let (rule, message, remedy) = (rule.into(), message.into(), remedy.map(Into::into));
        Self { file: None, line: None, message, remedy, rule }
    }
}

impl<'a> Explanation<'a> {
    /// `asked` is the partition that the request names.
    pub fn new(
        text: &PolicyText,
        decision: &'a Result<Admission, Refusal>,
        asked: Option<&'a str>,
    ) -> Self {
        let broken = |reasons: &[Reason]| {
            let cite = |it: &Reason| Citation::new(&it.rule, &it.problem, Some(&it.remedy));
            reasons.iter().map(cite).collect()
        };
        let (verdict, class, mut rules) = match decision {
            Err(refusal) => ("refused", refusal.class.as_ref(), broken(&refusal.reasons)),
            Ok(it) if it.waived.is_empty() => ("admitted", it.name(), admitting_rules(it)),
            Ok(it) => ("admitted only in observe mode", it.name(), broken(&it.waived)),
        };
        let places = text.locate(rules.iter().map(|cited| cited.rule.as_str()));
        for (cited, place) in rules.iter_mut().zip(places) {
            (cited.file, cited.line) = place.map(|place| (place.file, place.line)).unzip();
        }
        let admission = decision.as_ref().ok();
        let class_from = admission.and_then(|admission| admission.origin);
        let partition = admission.and_then(|admission| admission.defaults.partition.or(asked));
        Self { verdict, class, class_from, partition, rules }
    }
}

fn admitting_rules(admission: &Admission) -> Vec<Citation> {
    let Some((name, class)) = admission.class else { return Vec::new() };
    let cite =
        |key: &str, message: &str| Citation::new(format!("class.{name}.{key}"), message, None);
    let by_default = "neither account nor option gives a class";
    let mut cited = vec![match admission.origin {
        Some(Origin::Default) => Citation::new("default_class", by_default, None),
        Some(Origin::Account) => cite("accounts", "the account gives the class"),
        _ => Citation::new(format!("class.{name}"), "the job has this class", None),
    }];
    for rule in rules::all() {
        cited.extend((rule.when_met)(class, admission.mode).map(|text| cite(rule.key, text)));
    }
    if admission.mode == Mode::Observe {
        cited.push(cite("mode", "the class is only observed, and protects nothing"));
    }
    for permit @ Permit { rule, until, .. } in &admission.permits {
        let waiver =
            cite(rule.key(), &format!("{} sets it aside until {until:.0}", permit.title()));
        cited.retain(|other| other.rule != waiver.rule);
        cited.push(waiver);
    }
    cited
}
