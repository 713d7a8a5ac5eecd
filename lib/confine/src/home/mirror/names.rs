//! What a path in the home directory tells about its file. All paths are relative to the home.

use std::ffi::OsStr;
use std::path::Path;

/// The endings of hidden files that programs add to.
const REWRITTEN: [&str; 4] = ["history", ".lesshst", ".viminfo", "environments.txt"];
/// Hidden entries that are part of a project, even at the top of the home.
const OF_PROJECTS: [&str; 5] =
    [".gitattributes", ".gitignore", ".ipynb_checkpoints", ".nextflow", ".snakemake"];
/// The beginnings of the hidden entries that hold keys or tokens, even within a project.
#[rustfmt::skip]
const WITH_SECRETS: [&str; 12] = [
    ".aws", ".azure", ".config", ".docker", ".env", ".git-credentials", ".gnupg", ".kube", ".netrc",
    ".npmrc", ".pypirc", ".ssh",
];

fn begins(name: &OsStr, start: &str) -> bool {
    name.as_encoded_bytes().starts_with(start.as_bytes())
}

/// Whether the path is, or is below, a hidden entry at the top of the home.
pub fn is_setting(path: &Path) -> bool {
    path.iter()
        .next()
        .is_some_and(|top| begins(top, ".") && !OF_PROJECTS.iter().any(|it| top == *it))
}

pub fn may_hold_secret(path: &Path) -> bool {
    is_setting(path) || path.iter().any(|name| WITH_SECRETS.iter().any(|it| begins(name, it)))
}

pub fn is_rewritten(path: &Path) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    REWRITTEN.iter().any(|it| name.ends_with(it.as_bytes()))
}

/// Whether programs change the file by themselves, in jobs and on login hosts alike.
pub fn is_program_state(path: &Path) -> bool {
    let is_in_hidden_dir = path.iter().rev().skip(1).any(|name| begins(name, "."));
    is_in_hidden_dir || is_setting(path) && is_rewritten(path)
}
