//! Compares a policy's stores with this host's files, without hanging on a file system that does.

use std::io;
use std::path::Path;

use sguard_confine::stores::is_filled;
use sguard_data::real_paths::{Access, RealPath, real_paths};
use sguard_policy::{Contradiction, Policy, Store};
use sguard_types::text::quoted;

use super::MOST_WARNINGS;

/// A store that is missing or broken is only a warning, because it need not work on every host.
pub fn on_this_host(policy: &Policy, warnings: &mut Vec<String>) -> io::Result<Vec<Contradiction>> {
    let found = real_paths(&Vec::from_iter(policy.stores.values().map(Store::location)))?;
    let warning = |((name, store), real): ((&String, &Store), &Option<RealPath>)| {
        let Some(real) = real else { return absence_warning(name, store) };
        let (Access::Broken(cause) | Access::Unresolved(cause)) = &real.access else { return None };
        Some(format!("store {}: {} does not work: {cause}", quoted(name), real.path.display()))
    };
    warnings.extend(policy.stores.iter().zip(&found).filter_map(warning).take(MOST_WARNINGS));
    Ok(linked(policy, found))
}

/// Two stores that are one directory, or one inside the other, once symlinks are followed.
fn linked(policy: &Policy, real_paths: Vec<Option<RealPath>>) -> Vec<Contradiction> {
    let mut resolved = policy.clone();
    for (store, real) in resolved.stores.values_mut().zip(real_paths) {
        store.path = real.map_or_else(|| store.location().into(), |it| it.path);
    }
    let as_written = policy.store_contradictions();
    let mut found = resolved.store_contradictions();
    found.retain(|it| !as_written.contains(it));
    found.iter_mut().for_each(|it| it.problem += ", through a symlink or a `source`");
    found
}

fn absence_warning(name: &str, store: &Store) -> Option<String> {
    // The store may be there, and closed to whoever runs this.
    if !matches!(store.location().try_exists(), Ok(false)) {
        return None;
    }
    let (name, location, path) = (quoted(name), store.location().display(), store.path.display());
    let missing = format!("store {name} is missing or not mounted on this host: {location}");
    Some(if !works(&store.path) {
        format!("{missing}; that is expected of a new store, until you create or mount {path}")
    } else if is_filled(&store.path) {
        format!("store {name} is still at {path}; closing the store moves it to {location}")
    } else {
        format!("{missing}; that is expected of a new store, and closing it moves {path} there")
    })
}

fn works(dir: &Path) -> bool {
    matches!(real_paths(&[dir]).as_deref(), Ok([Some(RealPath { access: Access::Works, .. })]))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use sguard_policy::PolicyText;

    use super::*;

    #[test]
    fn the_warning_about_a_new_store_names_the_next_step() {
        let dir = tempfile::tempdir().unwrap();
        let (path, source) = (dir.path().join("phi"), dir.path().join("vault/phi"));
        let text = format!(
            "version = 1\n[class.c]\npartitions = ['p']\nsensitive = true\n\
             [store.phi]\nclass = 'c'\npath = {path:?}\nsource = {source:?}"
        );
        let policy = PolicyText::new("site.toml", text).parse().unwrap();
        let warning = || {
            let mut warnings = Vec::new();
            on_this_host(&policy, &mut warnings).unwrap();
            warnings.pop()
        };

        assert!(warning().unwrap().contains("expected of a new store, until you create or mount"));
        fs::create_dir(&path).unwrap();
        assert!(warning().unwrap().contains("expected of a new store, and closing it moves"));
        fs::write(path.join("data"), "").unwrap();
        assert!(warning().unwrap().contains("is still at"));
        fs::create_dir_all(&source).unwrap();
        assert_eq!(warning(), None);
    }
}
