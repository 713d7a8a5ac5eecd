//! A daemon's page for Prometheus, in its text format.

mod endpoint;

use std::collections::BTreeMap;
use std::fmt::Display;

pub use self::endpoint::Endpoint;

/// The text of each metric, by its name.
#[derive(Default)]
pub struct Page(BTreeMap<&'static str, String>);

pub struct Metric<'p> {
    name: &'static str,
    text: &'p mut String,
}

impl Page {
    pub fn gauge(&mut self, name: &'static str, help: &str) -> Metric<'_> {
        self.metric(name, "gauge", help)
    }

    pub fn counter(&mut self, name: &'static str, help: &str) -> Metric<'_> {
        self.metric(name, "counter", help)
    }

    pub fn metric(&mut self, name: &'static str, kind: &str, help: &str) -> Metric<'_> {
        let head = || format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        Metric { name, text: self.0.entry(name).or_insert_with(head) }
    }

    pub fn policy(&mut self, is_valid: bool) {
        let help = "Whether the policy file is in force, and not the last good one.";
        self.gauge("sguard_policy_valid", help).add(&[], u8::from(is_valid));
    }

    pub fn into_text(self) -> String {
        self.0.into_values().collect()
    }
}

impl Metric<'_> {
    pub fn add(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let escaped =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels = labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text)));
        let labels = Vec::from_iter(labels).join(",");
        *self.text += &match labels.as_str() {
            "" => format!("{} {value}\n", self.name),
            _ => format!("{}{{{labels}}} {value}\n", self.name),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_text_and_a_metrics_samples_stay_together() {
        let mut page = Page::default();
        page.gauge("a", "A.").add(&[("x", "\\\"} 1\nb"), ("y", "")], 0.5);
        page.counter("b", "B.").add(&[], 2);
        page.gauge("a", "A.").add(&[("x", "z")], 1);
        let expected = r#"# HELP a A.
# TYPE a gauge
a{x="\\\"} 1\nb",y=""} 0.5
a{x="z"} 1
# HELP b B.
# TYPE b counter
b 2
"#;
        assert_eq!(page.into_text(), expected);
    }
}
