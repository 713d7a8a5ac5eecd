//! How sguard's prologs and epilog run beside a site's own scripts. Where a site has its own, a
//! wrapper script beside slurm.conf runs both.

use std::fs;
use std::path::{Path, PathBuf};

use sguard_slurm::release;
use sguard_slurm_config::SlurmConf;

use crate::local::shell_word;

const WRAPPER_SUFFIX: &str = ".sh";
/// Each key of slurm.conf, with sguard's program for it.
pub(super) const SCRIPTS: [(&str, &str); 3] = [
    ("PrologSlurmctld", "sguard-prolog-ctld"),
    ("Prolog", "sguard-prolog"),
    ("Epilog", "sguard-epilog"),
];

/// The files that `key` matches on this host, in the order in which Slurm runs them.
pub fn files(conf: &SlurmConf, key: &str) -> Vec<PathBuf> {
    let matches = |pattern| Vec::from_iter(glob::glob(pattern).into_iter().flatten().flatten());
    release::scripts(conf, key).into_iter().flat_map(|it| matches(it).into_iter().rev()).collect()
}

/// Whether `key` names the program or its wrapper. No file is read, as this host may not have it,
/// and the site may have edited the wrapper.
pub(super) fn is_set(conf: &SlurmConf, key: &str, name: &str) -> bool {
    let written = release::scripts(conf, key).into_iter().map(PathBuf::from);
    let real = files(conf, key).into_iter().flat_map(fs::canonicalize);
    written.chain(real).any(|file| is_named(&file.to_string_lossy(), name))
}

fn is_named(file: &str, program: &str) -> bool {
    file.trim_end_matches(WRAPPER_SUFFIX).ends_with(program)
}

/// Whether `key` could run the program on another host, judged without the files.
pub fn may_run_elsewhere(conf: &SlurmConf, key: &str, program: &str) -> bool {
    release::scripts(conf, key).into_iter().any(|it| is_named(it, program) || it.contains('*'))
}

/// The program's path, if `file` is the program, a link to it, or a wrapper that runs it.
pub fn program_behind(file: &Path, program: &str) -> Option<PathBuf> {
    let is_ours = |file: &Path| file.to_string_lossy().ends_with(program);
    if is_ours(file) || file.canonicalize().is_ok_and(|real| is_ours(&real)) {
        return Some(file.into());
    }
    let is_wrapper = file.ends_with(format!("{program}{WRAPPER_SUFFIX}"));
    let text = is_wrapper.then(|| fs::read_to_string(file))?.ok()?;
    let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    code.flat_map(str::split_whitespace).map(PathBuf::from).find(|word| is_ours(word))
}

pub(super) fn wrapper_file(conf: &SlurmConf, name: &str) -> PathBuf {
    conf.beside(&format!("{name}{WRAPPER_SUFFIX}"))
}

pub(crate) fn wrappers_in_use(conf: &SlurmConf) -> impl Iterator<Item = PathBuf> {
    let named = |(key, name): (&str, &str)| {
        let file = wrapper_file(conf, name);
        conf.all(key).any(|it| Path::new(it) == file).then_some(file)
    };
    SCRIPTS.into_iter().filter_map(named)
}

/// The text of a wrapper that runs `program` and the site's `own` scripts.
pub(super) fn wrapper(key: &str, program: &Path, own: &[&str], conf_file: Option<&Path>) -> String {
    let own = String::from_iter(own.iter().map(|it| format!("run {} || exit\n", shell_word(it))));
    let program = shell_word(&program.to_string_lossy());
    let steps = match (key, conf_file) {
        ("Epilog", _) => format!(
            "# The wipe comes first, so that no failure skips it.\n{program}\nstatus=$?\n{own}exit \"$status\""
        ),
        (_, Some(file)) => {
            format!("{own}SLURM_CONF={} exec {program}", shell_word(&file.to_string_lossy()))
        }
        _ => format!("{own}exec {program}"),
    };
    format!(
        r#"#!/bin/bash
# Slurm's {key}: the site's own scripts, and sguard's. sguard wrote this once, and you may edit it.
shopt -s nullglob

# As Slurm runs the matches of a pattern: from z to a, until one fails.
run() {{
    local at
    for ((at = $#; at > 0; at--)); do "${{!at}}" || return; done
}}

{steps}
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn enable_and_doctor_take_the_same_files_for_ours() {
        let dir = tempfile::tempdir().unwrap();
        for (name, is_ours) in [("50-sguard-prolog", true), ("sguard-prolog.old", false)] {
            let (file, conf) = (dir.path().join(name), dir.path().join("slurm.conf"));
            fs::write(&file, "").unwrap();
            fs::write(&conf, format!("Prolog={}", file.display())).unwrap();
            let conf = SlurmConf::read(&conf).unwrap();
            assert_eq!(is_set(&conf, "Prolog", "sguard-prolog"), is_ours);
            assert_eq!(program_behind(&file, "sguard-prolog").is_some(), is_ours);
        }
    }
}
