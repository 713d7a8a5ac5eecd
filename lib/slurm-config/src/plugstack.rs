//! Finds sguard in plugstack.conf. `optional` does not count, because it cannot stop a task.

use std::path::{Path, PathBuf};

use crate::conf::{included_file, logical_text};
use crate::{Error, SlurmConf};

pub fn plugstack_file(conf: &SlurmConf) -> PathBuf {
    conf.beside(conf.get("PlugStackConfig").unwrap_or("plugstack.conf"))
}

pub fn required_spank_plugin(conf: &SlurmConf) -> Result<PathBuf, Error> {
    let file = plugstack_file(conf);
    let mut found = if file.exists() { search(&file, 0)? } else { Vec::new() };
    match found.pop() {
        None => Err(Error::SpankNotRequired { file }),
        Some(_) if !found.is_empty() => Err(Error::SpankTwice { file }),
        Some(plugin) => Ok(plugin),
    }
}

fn search(file: &Path, depth: usize) -> Result<Vec<PathBuf>, Error> {
    let mut found = Vec::new();
    for line in logical_text(file, depth)?.lines() {
        if let Some(pattern) = included_file(line) {
            let pattern = file.with_file_name("").join(pattern);
            for included in glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten() {
                found.extend(search(&included, depth + 1)?);
            }
        }
        let mut words = line.split_whitespace();
        if let (Some("required"), Some(plugin)) = (words.next(), words.next().map(Path::new))
            && plugin.ends_with("spank_sguard.so")
        {
            found.push(plugin.into());
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn find(files: &[(&str, &str)]) -> Result<PathBuf, Error> {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in [&[("slurm.conf", "")], files].concat() {
            fs::write(dir.path().join(name), text).unwrap();
        }
        required_spank_plugin(&SlurmConf::read(&dir.path().join("slurm.conf")).unwrap())
    }

    #[test]
    fn only_a_required_line_counts() {
        let lines = "optional spank_sguard.so\n#required spank_sguard.so\ninclude *.d\n";
        for files in [&[][..], &[("plugstack.conf", lines)]] {
            assert!(matches!(find(files), Err(Error::SpankNotRequired { .. })));
        }
    }

    #[test]
    fn the_line_may_be_in_an_included_file() {
        let files = [("plugstack.conf", "include *.d"), ("a.d", "required /opt/spank_sguard.so")];
        assert_eq!(find(&files).unwrap(), Path::new("/opt/spank_sguard.so"));
    }

    #[test]
    fn a_second_line_is_an_error() {
        let lines = "required /opt/spank_sguard.so\nrequired spank_sguard.so";
        assert!(matches!(find(&[("plugstack.conf", lines)]), Err(Error::SpankTwice { .. })));
    }
}
