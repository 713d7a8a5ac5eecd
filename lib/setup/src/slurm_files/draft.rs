//! Edits Slurm's files, and marks each added or replaced line so that the edit can be undone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, ensure};
use sguard_slurm_config::{SlurmConf, plugstack_file};
use sguard_sys::fs::{failed, if_present, read_regular};

use super::{PLUGSTACK_LINE, Plan};
use crate::local::write_file;

const ADDED: &str = " # added by sguard ";
const REPLACED: &str = "#replaced by sguard: ";

/// The mark ends in a checksum of the line, which reveals a later edit.
fn marked(line: &str) -> String {
    let checksum =
        line.bytes().fold(0_u16, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
    format!("{line}{ADDED}{checksum:04x}")
}

fn without_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or_default()
}

fn uses_sguard(setting: &str) -> bool {
    let files = ["sguard-prolog", "sguard-epilog", "spank_sguard"];
    let keys = ["jobsubmitplugins", "jobcontainertype", "namespacetype"];
    let has_plugin_key = keys.iter().any(|key| setting.to_lowercase().starts_with(key));
    files.iter().any(|it| setting.contains(it)) || has_plugin_key && setting.contains("sguard")
}

/// Edited files that are not saved yet. Their lines keep their endings, and need not be UTF-8.
#[derive(Default)]
pub struct Draft(BTreeMap<PathBuf, Vec<Vec<u8>>>);

impl Draft {
    /// Slurm's files, with the plan carried out.
    pub fn with_sguard(conf: &SlurmConf, plan: &Plan) -> Result<Self> {
        let mut draft = Self::default();
        plan.settings.iter().try_for_each(|(key, value)| draft.set(conf, key, value))?;
        plan.partition.iter().try_for_each(|line| draft.add(&conf.file, line))?;
        if let Some(file) = &plan.plugstack {
            draft.comment_out(file, |line| line.contains("spank_sguard.so"))?;
            draft.add(file, PLUGSTACK_LINE)?;
        }
        match &plan.cgroup {
            Some(file) if file.exists() => {
                draft.set(&SlurmConf::read(file)?, "ConstrainDevices", "yes")?
            }
            Some(file) => draft.add(file, "ConstrainDevices=yes")?,
            None => {}
        }
        Ok(draft)
    }

    /// Slurm's files as they were before [`Self::with_sguard`].
    pub fn without_sguard(conf: &SlurmConf) -> Result<Self> {
        let cgroup = SlurmConf::read(&conf.beside("cgroup.conf")).unwrap_or_default();
        Self::restoring(&[conf.files.clone(), cgroup.files, vec![plugstack_file(conf)]].concat())
    }

    /// Undoes the edits in `files`. Fails at a line for sguard that the site has written or edited.
    pub fn restoring(files: &[PathBuf]) -> Result<Self> {
        let mut draft = Self::default();
        for file in files.iter().filter(|it| it.exists()) {
            let lines = draft.lines(file)?;
            for (number, line) in (1..).zip(std::mem::take(lines)) {
                let text = String::from_utf8_lossy(&line);
                let text = text.trim_end().trim_start_matches(REPLACED);
                if text.split_once(ADDED).is_some_and(|(setting, _)| marked(setting) == text) {
                    continue;
                }
                let replaced = line.strip_prefix(REPLACED.as_bytes());
                let is_the_sites = replaced.is_none() && uses_sguard(without_comment(text));
                ensure!(
                    !text.contains(ADDED) && !is_the_sites,
                    "{}:{number} was written or edited by hand, so sguard cannot restore it; change it to \
                     what it should be without sguard, and delete its comment and any \"{}\" line with the same key",
                    file.display(),
                    REPLACED.trim()
                );
                lines.push(replaced.unwrap_or(&line).to_vec());
            }
        }
        Ok(draft)
    }

    /// Whether sguard has added a line for `key` to slurm.conf.
    pub fn has_added(conf: &SlurmConf, key: &str) -> bool {
        let bytes = fs::read(&conf.file).unwrap_or_default();
        String::from_utf8_lossy(&bytes).lines().any(|it| it.starts_with(key) && it.contains(ADDED))
    }

    /// Replaces every line for `key`, also in included files, with one at the end of the main file.
    pub fn set(&mut self, conf: &SlurmConf, key: &str, value: &str) -> Result<()> {
        let sets_only_key = |line: &str| {
            let Some((name, rest)) = line.split_once('=') else { return false };
            name.trim().eq_ignore_ascii_case(key) && !rest.contains('=') && !rest.ends_with('\\')
        };
        let mut replaced = 0;
        for file in &conf.files {
            replaced += self.comment_out(file, sets_only_key)?;
        }
        ensure!(
            replaced == conf.all(key).count(),
            "{key} shares its line with another setting, or continues on the next; in {}, give it one line of its own",
            conf.file.display()
        );
        let quote = if value.contains(char::is_whitespace) { "\"" } else { "" };
        Ok(self.add(&conf.file, &format!("{key}={quote}{value}{quote}"))?)
    }

    /// Returns whether any file has changed.
    pub fn save(self) -> io::Result<bool> {
        self.0.iter().try_fold(false, |is_changed, (file, lines)| {
            Ok(write_file(file, &lines.concat(), 0o644)? || is_changed)
        })
    }

    fn lines(&mut self, file: &Path) -> io::Result<&mut Vec<Vec<u8>>> {
        if !self.0.contains_key(file) {
            let bytes = if_present(read_regular(file)).map_err(failed("read", file))?;
            let lines = bytes.iter().flat_map(|it| it.split_inclusive(|&byte| byte == b'\n'));
            self.0.insert(file.into(), lines.map(Vec::from).collect());
        }
        Ok(self.0.entry(file.into()).or_default())
    }

    fn add(&mut self, file: &Path, line: &str) -> io::Result<()> {
        let lines = self.lines(file)?;
        if let Some(last) = lines.last_mut().filter(|last| !last.ends_with(b"\n")) {
            last.push(b'\n');
        }
        lines.push(format!("{}\n", marked(line)).into());
        Ok(())
    }

    /// Returns how many lines have matched.
    fn comment_out(&mut self, file: &Path, is_match: impl Fn(&str) -> bool) -> io::Result<usize> {
        let mut count = 0;
        for line in self.lines(file)? {
            if is_match(without_comment(&String::from_utf8_lossy(line)).trim()) {
                line.splice(..0, REPLACED.bytes());
                count += 1;
            }
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SITE: &[u8] = b"# caf\xe9\r\njobsubmitplugins=sguard,lua # ours\r\n\r\nPrologFlags=X11,nohold\r\nPrivateData=usage\r\nJobContainerType=job_container/none\r\nInclude more.conf\r\n";

    fn site(main: &[u8]) -> (tempfile::TempDir, impl Fn() -> SlurmConf + use<>) {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("slurm.conf");
        fs::write(&file, main).unwrap();
        let included = "TaskPlugin = task/affinity\nProlog=\"/site/my prolog\"\n";
        fs::write(dir.path().join("more.conf"), included).unwrap();
        fs::write(dir.path().join("cgroup.conf"), "constraindevices=no\n").unwrap();
        (dir, move || SlurmConf::read(&file).unwrap())
    }

    #[test]
    fn the_sites_settings_stay_in_force() {
        let (_dir, conf) = site(SITE);
        let plan = Plan::of(&conf()).unwrap();
        Draft::with_sguard(&conf(), &plan).unwrap().save().unwrap();

        let value = |key| Vec::from_iter(conf().all(key)).join(" ");
        assert_eq!(value("JobSubmitPlugins"), "lua,sguard");
        assert_eq!(value("PrologFlags"), "X11,Alloc,Contain,DeferBatch");
        assert_eq!(value("TaskPlugin"), "task/affinity,task/cgroup");
        assert_eq!(value("PrivateData"), "usage,jobs");
        assert_eq!(value("JobContainerType"), "job_container/sguard");
        assert!(plan.wrappers[1].1.contains(r"run /site/my\ prolog || exit"));
        assert!(Plan::of(&conf()).unwrap().is_empty());
    }

    #[test]
    fn the_sites_files_come_back_byte_for_byte() {
        let (dir, conf) = site(SITE);
        let names = ["slurm.conf", "more.conf", "cgroup.conf"];
        let read_all = || names.map(|name| fs::read(dir.path().join(name)).unwrap());
        let before = read_all();
        Draft::with_sguard(&conf(), &Plan::of(&conf()).unwrap()).unwrap().save().unwrap();
        assert_ne!(read_all(), before);
        Draft::without_sguard(&conf()).unwrap().save().unwrap();
        assert_eq!(read_all(), before);
    }

    #[test]
    fn a_line_that_the_site_has_edited_or_written_is_not_taken_back() {
        for main in [
            marked("JobSubmitPlugins=lua,sguard").replace("lua", "lua,throttle"),
            "Epilog=/sbin/sguard-epilog".into(),
        ] {
            let (_dir, conf) = site(format!("# sguard\n{main}\n").as_bytes());
            let error = Draft::without_sguard(&conf()).err().unwrap();
            assert!(error.to_string().contains("slurm.conf:2 was written or edited"), "{main}");
        }
    }

    #[test]
    fn a_wrapper_keeps_its_edits_only_while_it_runs_the_sites_scripts() {
        let (dir, conf) = site(b"Prolog=/one\n");
        let file = dir.path().join("sguard-prolog.sh");
        let rewrite = || Plan::of(&conf()).unwrap().write_wrappers().unwrap();
        rewrite();
        fs::write(&file, fs::read_to_string(&file).unwrap() + "# edited").unwrap();
        rewrite();
        assert!(fs::read_to_string(&file).unwrap().ends_with("# edited"));
        fs::write(conf().file, "Prolog=/two\n").unwrap();
        rewrite();
        assert!(fs::read_to_string(&file).unwrap().contains("run /two"));
        assert!(fs::read_to_string(file.with_extension("old")).unwrap().ends_with("# edited"));
    }

    #[test]
    fn a_line_that_cannot_be_replaced_alone_is_left_to_the_admin() {
        for main in
            ["Epilog=/a KillWait=2\n", "KillWait=2 Epilog=/a\n", "PrologFlags=X11,\\\nAlloc\n"]
        {
            let (_dir, conf) = site(main.as_bytes());
            let error = Draft::with_sguard(&conf(), &Plan::of(&conf()).unwrap()).err().unwrap();
            assert!(error.to_string().contains("one line of its own"), "{main}");
        }
    }
}
