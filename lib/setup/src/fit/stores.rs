//! Compares a policy's stores with this host's files, without hanging on a file system that does.

use std::collections::BTreeSet;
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
    let stores = || policy.stores.iter().zip(&found);
    let missing = stores().filter(|(_, real)| real.is_none()).map(|((_, store), _)| &*store.path);
    let working = those_that_work(&Vec::from_iter(missing))?;
    let warning = |((name, store), real): ((&String, &Store), &Option<RealPath>)| {
        let Some(real) = real else {
            return absence_warning(name, store, working.contains(&*store.path));
        };
        let (Access::Broken(cause) | Access::Unresolved(cause)) = &real.access else { return None };
        Some(format!("store {}: {} does not work: {cause}", quoted(name), real.path.display()))
    };
    warnings.extend(stores().filter_map(warning).take(MOST_WARNINGS));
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

fn absence_warning(name: &str, store: &Store, path_works: bool) -> Option<String> {
    // The store may be there, and closed to whoever runs this.
    if !matches!(store.location().try_exists(), Ok(false)) {
        return None;
    }
    let close = Store::close_command(name);
    let (name, location, path) = (quoted(name), store.location().display(), store.path.display());
    if path_works && is_filled(&store.path) {
        return Some(format!(
            "store {name} is still at {path}; closing the store moves it to {location}"
        ));
    }
    let if_new = match (path_works, &store.source) {
        (true, _) => format!("run {close}"),
        (false, Some(_)) => format!("create or mount {path} and run {close}"),
        (false, None) => "create or mount it".into(),
    };
    // A closed store that has lost its files looks just like a new one.
    Some(format!(
        "store {name} is missing or not mounted on this host: {location}; if it had files, mount or restore them there; only if it is new, {if_new}"
    ))
}

fn those_that_work<'a>(dirs: &[&'a Path]) -> io::Result<BTreeSet<&'a Path>> {
    let works =
        |real: &Option<RealPath>| real.as_ref().is_some_and(|it| it.access == Access::Works);
    let found = dirs.iter().zip(real_paths(dirs)?);
    Ok(found.filter(|(_, real)| works(real)).map(|(&dir, _)| dir).collect())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use sguard_policy::PolicyText;

    use super::*;

    #[test]
    fn the_warning_about_a_missing_store_names_the_next_step() {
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

        assert!(warning().unwrap().contains("only if it is new, create or mount"));
        fs::create_dir(&path).unwrap();
        assert!(
            warning()
                .unwrap()
                .contains("restore them there; only if it is new, run `sguard store close phi")
        );
        fs::write(path.join("data"), "").unwrap();
        assert!(warning().unwrap().contains("is still at"));
        fs::create_dir_all(&source).unwrap();
        assert_eq!(warning(), None);
    }
}
