//! sguard through sudo, and what the report makes of it.

use serde_json::Value;

use crate::{Cluster, Outcome, quote};

impl Cluster {
    /// `sudo sguard` and the rest of a command line, as `user` on the controller.
    pub fn sudo(&self, user: &str, line: &str) -> Outcome {
        let script = quote(&format!("cd; set -o pipefail; sudo sguard {line}"));
        self.on("controller", &format!("runuser -u {user} -- bash -c {script}"))
    }

    /// It must succeed.
    pub fn sudo_json(&self, user: &str, line: &str) -> Value {
        serde_json::from_str(&self.sudo(user, &format!("{line} --json")).succeeds()).unwrap()
    }

    /// The auditor's, with all that has been recorded so far: its JSON, and its page with its sheet.
    pub fn report(&self) -> (Value, String) {
        let mark = self.admin("echo $EPOCHREALTIME");
        let _ = self.sudo("auditor", &format!("audit show --class {mark}"));
        self.record("command", &mark);
        let made = self.sudo("auditor", "report --from 2020-01-01 --to 2100-01-01");
        assert!(made.stdout.contains(" exception"), "{made:?}");
        let json = serde_json::from_str(&self.admin("cat ~auditor/sguard-report.json"));
        (json.unwrap(), self.admin("cat ~auditor/sguard-report.{html,csv}"))
    }
}

/// The report's steps on a topic, as `event user`, with a `!` for a failure.
pub fn steps(report: &Value, topic: &str) -> Vec<String> {
    let of_topic = report["steps"].as_array().unwrap().iter().filter(|it| it["topic"] == topic);
    let text = |step: &Value, field: &str| step[field].as_str().unwrap().to_owned();
    let mark = |step: &Value| if step["succeeded"] == true { "" } else { "!" };
    of_topic.map(|it| format!("{}{} {}", mark(it), text(it, "event"), text(it, "user"))).collect()
}
