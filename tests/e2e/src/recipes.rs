//! The recipes on the researcher's page, as a test types them.

use std::fs;

use crate::{Cluster, shipped};

/// The rows that the recipes count.
const VISITS: &str = "1,fever\n2,cough\n3,fever\n";

pub struct Recipe {
    /// Each file's name and text.
    files: Vec<(String, String)>,
    /// The blocks to type, in their order.
    pub commands: Vec<String>,
}

impl Recipe {
    /// A block is a file if the line before it is "`NAME`:".
    pub fn of(tool: &str) -> Self {
        let page = fs::read_to_string(shipped("docs/researcher.md")).unwrap();
        let (_, section) = page.split_once(&format!("\n### {tool}\n")).expect("no such recipe");
        let parts = Vec::from_iter(section.split("\n### ").next().unwrap().split("```"));
        let mut recipe = Self { files: Vec::new(), commands: Vec::new() };
        for pair in parts.chunks_exact(2) {
            let text = pair[1].split_once('\n').unwrap().1.to_owned();
            match pair[0].trim_end().strip_suffix("`:").and_then(|it| it.rsplit_once("\n`")) {
                Some((_, name)) => recipe.files.push((name.into(), text)),
                None => recipe.commands.push(text),
            }
        }
        recipe
    }

    /// Saves its files in the clinician's home, and the data in the store.
    pub fn prepare(&self, cluster: &Cluster) {
        cluster.write("/vault/trial/visits.csv", VISITS);
        for (name, text) in &self.files {
            cluster.write(&format!("/home/clinician/{name}"), text);
            cluster.admin(&format!("chown clinician: ~clinician/{name}"));
        }
    }
}
