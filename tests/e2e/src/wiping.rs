//! Jobs that leave a marker behind, and the search for it.

use std::fs;

use serde_json::Value;

use crate::{Cluster, EXAMPLE_POLICY, built, wait_for};

pub const MARKER: &str = "MARKER-7f3a91";

/// A class for each kind of scratch that any kernel has, with the keys that lead to it.
pub const BACK_ENDS: [(&str, &str); 5] = [
    ("fscrypt", ""),
    ("fscrypt-image", "max_scratch = \"600M\""),
    ("memory", "scratch = \"memory\""),
    ("overwrite", "scratch = \"overwrite\""),
    ("overwrite-image", "scratch = \"overwrite\"\nmax_scratch = \"600M\""),
];

impl Cluster {
    /// With the classes of [`BACK_ENDS`] and the class `plain`, which all have `keys`.
    pub fn with_back_ends(keys: &str) -> Self {
        let classes =
            BACK_ENDS.into_iter().chain([("plain", "scratch = \"plain\"")]).map(|(name, own)| {
                format!(
                    "[class.{name}]\nsensitive = true\npartitions = [\"secure\"]\n{own}\n{keys}\n"
                )
            });
        let order = r#"methods = ["overwrite", "fscrypt", "fscrypt-image", "memory"]"#;
        Self::with_policy(&format!(
            "{EXAMPLE_POLICY}{}[scratch]\n{order}",
            String::from_iter(classes)
        ))
    }

    /// A job on `node` that has found no marker on its GPU, and has put one there and in its scratch.
    pub fn marked_job(&self, class: &str, node: &str) -> u32 {
        let job = self.allocate("clinician", &format!("--data-class={class} -w {node} --gpus=1"));
        let script = format!(
            "gpu-marker find {MARKER} && exit 1; gpu-marker write {MARKER}
             cd $SGUARD_SCRATCH; mkdir dir; echo {MARKER} >dir/file; sync dir/file"
        );
        self.step(job, &script).succeeds();
        job
    }

    /// Whether the marker is in the raw bytes of the scratch disk, and in GPU memory.
    pub fn leaks(&self, node: &str) -> [bool; 2] {
        ["scratch.img", "gpu*.memory"].map(|files| self.holds_raw(node, files, MARKER))
    }

    /// Waits for the record that calls the node clean of the job, and gives its details.
    pub fn receipt(&self, job: u32) -> Value {
        let is_it = |record: &Value| {
            record["event.outcome"] == "success" && record["sguard.details"]["by"].is_string()
        };
        let found = || self.audit(&format!("--job {job}")).into_iter().rfind(is_it);
        wait_for(&format!("the receipt of job {job}"), found)["sguard.details"].take()
    }

    /// Has slurmd run a bash script in place of `sguard-prolog` or `sguard-epilog` on every node.
    /// It finds the real one as `$real`, and may use `sguard-kill-at`.
    pub fn wrap(&self, which: &str, script: &str) {
        let real = format!("/usr/local/sbin/real-{which}");
        fs::copy(built("sguard-kill-at"), self.path("/tmp/kill-at")).unwrap();
        self.admin(&format!(
            "install /tmp/kill-at /usr/local/bin/sguard-kill-at; cp -n /usr/local/sbin/sguard-{which} {real}"
        ));
        let head = format!("#!/bin/bash\nPATH=/usr/local/bin:/usr/sbin:/usr/bin real={real}");
        self.write(&format!("/usr/local/sbin/sguard-{which}"), &format!("{head}\n{script}\n"));
    }

    pub fn stop_healthd(&self, node: &str) {
        self.stop(node, "/run/sguard/sguard-healthd.pid");
    }
}
