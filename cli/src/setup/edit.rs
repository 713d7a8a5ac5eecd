//! Changes Slurm's files line by line, and so that each change can be taken back.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sguard_slurm_config::{SlurmConf, plugstack_file};
use sguard_state::files::Replace;
use sguard_sys::fs::{ensure_dir, failed, if_present};

use super::plan::{PLUGSTACK_LINE, Plan};

const ADDED: &str = " # added by sguard ";
const REPLACED: &str = "#replaced by sguard: ";

/// With a check number, by which a later edit of the line shows.
fn marked(line: &str) -> String {
    let number =
        line.bytes().fold(0_u16, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
    format!("{line}{ADDED}{number:04x}")
}

/// Leaves a file that is right alone, as it may be shared and read-only here. Tells whether it wrote.
pub fn write(file: &Path, content: &[u8], new_mode: u32) -> io::Result<bool> {
    let file = file.canonicalize().unwrap_or(file.into());
    if fs::read(&file).is_ok_and(|old| old == content) {
        return Ok(false);
    }
    let dir = file.with_file_name("");
    ensure_dir(&dir, 0o755)?;
    // Hosts that share the directory may have the same process id, and so the same draft.
    let lock = File::open(&dir)?;
    let _ = lock.lock();
    let old = if_present(file.metadata())?;
    let mode = Permissions::from_mode(old.as_ref().map_or(new_mode, |it| it.mode()));
    Replace { durable: true, owner: old.as_ref().map(|it| it.uid()) }
        .write_with(&file, content, mode)?;
    chown(&file, None, old.map(|it| it.gid())).map(|()| true)
}

/// Files by their lines, which keep their endings and need not be UTF-8.
#[derive(Default)]
pub struct Draft(BTreeMap<PathBuf, Vec<Vec<u8>>>);

impl Draft {
    fn lines(&mut self, file: &Path) -> io::Result<&mut Vec<Vec<u8>>> {
        if !self.0.contains_key(file) {
            let text =
                if_present(fs::read(file)).map_err(failed("read", file))?.unwrap_or_default();
            self.0.insert(
                file.into(),
                text.split_inclusive(|&byte| byte == b'\n').map(Vec::from).collect(),
            );
        }
        Ok(self.0.entry(file.into()).or_default())
    }

    fn add(&mut self, file: &Path, line: &str) -> io::Result<()> {
        let lines = self.lines(file)?;
        lines
            .last_mut()
            .filter(|last| !last.ends_with(b"\n"))
            .into_iter()
            .for_each(|last| last.push(b'\n'));
        lines.push(format!("{}\n", marked(line)).into());
        Ok(())
    }

    /// Gives how many lines it has turned into comments.
    fn replace(&mut self, file: &Path, is_meant: impl Fn(&str) -> bool) -> io::Result<usize> {
        let is_meant = |line: &&mut Vec<u8>| {
            is_meant(String::from_utf8_lossy(line).split('#').next().unwrap_or_default().trim())
        };
        Ok(self
            .lines(file)?
            .iter_mut()
            .filter(is_meant)
            .map(|line| drop(line.splice(..0, REPLACED.bytes())))
            .count())
    }

    pub fn set(&mut self, conf: &SlurmConf, key: &str, value: &str) -> Result<()> {
        let is_it = |line: &str| {
            line.split_once('=').is_some_and(|(name, rest)| {
                name.trim().eq_ignore_ascii_case(key)
                    && !rest.contains('=')
                    && !rest.ends_with('\\')
            })
        };
        let replaced: usize =
            conf.files().iter().map(|file| self.replace(file, is_it)).sum::<io::Result<_>>()?;
        ensure!(
            replaced == conf.all(key).count(),
            "{key} shares its line with another setting, or goes on in the next; in {}, give it one line of its own",
            conf.file().display()
        );
        let quote = if value.contains(char::is_whitespace) { "\"" } else { "" };
        Ok(self.add(conf.file(), &format!("{key}={quote}{value}{quote}"))?)
    }

    pub fn following(conf: &SlurmConf, plan: &Plan) -> Result<Self> {
        let mut draft = Self::default();
        plan.settings.iter().try_for_each(|(key, value)| draft.set(conf, key, value))?;
        if let Some(file) = &plan.plugstack {
            draft.replace(file, |line| line.contains("spank_sguard.so"))?;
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

    /// It fails for a line about sguard that is the site's own, or has been edited.
    pub fn taking_back(conf: &SlurmConf) -> Result<Self> {
        let cgroup = SlurmConf::read(&conf.beside("cgroup.conf")).unwrap_or_default();
        Self::taking_back_in(&[conf.files(), cgroup.files(), &[plugstack_file(conf)]].concat())
    }

    pub fn taking_back_in(files: &[PathBuf]) -> Result<Self> {
        let mut draft = Self::default();
        for file in files.iter().filter(|it| it.exists()) {
            let lines = draft.lines(file)?;
            for (number, mut line) in (1..).zip(std::mem::take(lines)) {
                let text = String::from_utf8_lossy(&line)
                    .trim_end()
                    .trim_start_matches(REPLACED)
                    .to_owned();
                if text.split_once(ADDED).is_some_and(|(own, _)| marked(own) == text) {
                    continue;
                }
                let setting = text.split('#').next().unwrap_or_default();
                let is_named = ["sguard-prolog", "sguard-epilog", "spank_sguard"]
                    .iter()
                    .any(|it| setting.contains(it))
                    || ["jobsubmitplugins", "jobcontainertype", "namespacetype"]
                        .iter()
                        .any(|key| setting.to_lowercase().starts_with(key))
                        && setting.contains("sguard");
                ensure!(
                    !(text.contains(ADDED) || is_named && !line.starts_with(REPLACED.as_bytes())),
                    "{}:{number} is not as sguard would have written it; make it what it should be without sguard, \
                     and delete its comment and any \"{}\" line with the same key",
                    file.display(),
                    REPLACED.trim()
                );
                line.drain(
                    ..if line.starts_with(REPLACED.as_bytes()) { REPLACED.len() } else { 0 },
                );
                lines.push(line);
            }
        }
        Ok(draft)
    }

    pub fn has_added(conf: &SlurmConf, key: &str) -> bool {
        let text = fs::read(conf.file()).unwrap_or_default();
        String::from_utf8_lossy(&text)
            .lines()
            .any(|line| line.starts_with(key) && line.contains(ADDED))
    }

    /// Tells whether that changed any file.
    pub fn save(self) -> io::Result<bool> {
        self.0.iter().try_fold(false, |is_changed, (file, lines)| {
            Ok(write(file, &lines.concat(), 0o644)? || is_changed)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(main: &[u8]) -> (tempfile::TempDir, impl Fn() -> SlurmConf + use<>) {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("slurm.conf");
        fs::write(&file, main).unwrap();
        fs::write(
            dir.path().join("more.conf"),
            "TaskPlugin = task/affinity\nProlog=\"/site/my prolog\"\n",
        )
        .unwrap();
        fs::write(dir.path().join("cgroup.conf"), "constraindevices=no\n").unwrap();
        (dir, move || SlurmConf::read(&file).unwrap())
    }

    #[test]
    fn the_sites_settings_stay_in_force_and_come_back_byte_for_byte() {
        let main = b"# caf\xe9\r\njobsubmitplugins=sguard,lua # ours\r\n\r\nPrologFlags=X11,nohold\r\nPrivateData=usage\r\nJobContainerType=job_container/none\r\nInclude more.conf\r\n";
        let (dir, conf) = site(main);
        let read_all = || {
            ["slurm.conf", "more.conf", "cgroup.conf"]
                .map(|name| fs::read(dir.path().join(name)).unwrap())
        };
        let (before, plan) = (read_all(), Plan::of(&conf()).unwrap());
        Draft::following(&conf(), &plan).unwrap().save().unwrap();

        let values =
            ["JobSubmitPlugins", "PrologFlags", "TaskPlugin", "PrivateData", "JobContainerType"]
                .map(|key| Vec::from_iter(conf().all(key)).join(" "));
        assert_eq!(
            values,
            [
                "lua,sguard",
                "X11,Alloc,Contain,DeferBatch",
                "task/affinity,task/cgroup",
                "usage,jobs",
                "job_container/sguard"
            ]
        );
        assert!(plan.wrappers[1].1.contains(r"run /site/my\ prolog || exit"));
        assert!(Plan::of(&conf()).unwrap().is_empty());
        Draft::taking_back(&conf()).unwrap().save().unwrap();
        assert_eq!(read_all(), before);
    }

    #[test]
    fn a_line_that_the_site_has_edited_or_written_is_not_taken_back() {
        for main in [
            marked("JobSubmitPlugins=lua,sguard").replace("lua", "lua,throttle"),
            "Epilog=/sbin/sguard-epilog".into(),
        ] {
            let (_dir, conf) = site(format!("# sguard\n{main}\n").as_bytes());
            assert!(
                Draft::taking_back(&conf())
                    .err()
                    .unwrap()
                    .to_string()
                    .contains("slurm.conf:2 is not as")
            );
        }
    }

    #[test]
    fn a_wrapper_keeps_its_edits_only_while_it_runs_the_sites_scripts() {
        let (dir, conf) = site(b"Prolog=/one\n");
        let (file, rewrite) = (dir.path().join("sguard-prolog.sh"), || {
            Plan::of(&conf()).unwrap().write_wrappers().unwrap()
        });
        rewrite();
        fs::write(&file, fs::read_to_string(&file).unwrap() + "# edited").unwrap();
        rewrite();
        assert!(fs::read_to_string(&file).unwrap().ends_with("# edited"));
        fs::write(conf().file(), "Prolog=/two\n").unwrap();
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
            let error = Draft::following(&conf(), &Plan::of(&conf()).unwrap()).err().unwrap();
            assert!(error.to_string().contains("one line of its own"), "{main}");
        }
    }
}
