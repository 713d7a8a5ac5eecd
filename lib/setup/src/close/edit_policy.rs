//! Writes a store's `source` into the policy's text, and leaves the rest as the site wrote it.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;
use sguard_policy::{Policy, PolicyText};
use sguard_sys::mount_table::rebase;
use sguard_types::text::quoted;

/// The stores inside store `name` move with it, and so get a `source` too.
pub fn with_source(text: &PolicyText, name: &str, source: &Path) -> Result<PolicyText> {
    let (old, mut text) = (text.parse()?, text.clone());
    let top = &old.stores[name].path;
    let moved = |path: &Path| path.starts_with(top).then(|| rebase(path, top, source));
    for (name, store) in old.stores.iter().filter(|(_, store)| store.source.is_none()) {
        let Some(source) = moved(&store.path) else { continue };
        let rule = |key| format!("store.{name}.{key}");
        if store.closed_by_server {
            change_line(&mut text, &rule("closed_by_server"), |_| String::new());
        }
        if let Some(point) = store.mount_point.as_deref().and_then(moved) {
            let line = format!("mount_point = {}\n", json!(point));
            change_line(&mut text, &rule("mount_point"), |_| line.clone());
        }
        let add_source = |line: &str| format!("{}\nsource = {}\n", line.trim_end(), json!(source));
        change_line(&mut text, &rule("path"), add_source);
    }
    // These edits need a table with one key on each line, and TOML has other forms too.
    let is_right = |new: Policy| {
        new.stores.len() == old.stores.len()
            && new.stores.get(name).is_some_and(|it| it.source.as_deref() == Some(source))
    };
    let (store, value) = (quoted(name), json!(source));
    let remedy =
        format!("give store {store} the key source = {value} yourself, and run this again");
    ensure!(text.parse().is_ok_and(is_right), "cannot edit the policy; {remedy}");
    Ok(text)
}

/// Replaces the line that sets the key `rule`, such as `store.trial.path`.
fn change_line(text: &mut PolicyText, rule: &str, change: impl Fn(&str) -> String) {
    let Some(place) = text.locate([rule]).pop().flatten() else { return };
    let sources = [&mut text.main].into_iter().chain(text.included.iter_mut().flatten());
    for source in sources.filter(|source| source.file == place.file) {
        let lines = source.text.split_inclusive('\n').zip(1..);
        let edited = |(line, at)| if at == place.line { change(line) } else { line.into() };
        source.text = lines.map(edited).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLASS: &str = "version = 1\n[class.c]\npartitions = ['p']\nsensitive = true\n";

    fn edited(stores: &str) -> Result<String> {
        let text = PolicyText::new("site.toml", format!("{CLASS}{stores}"));
        Ok(with_source(&text, "a", "/v/a".as_ref())?.main.text.replace(CLASS, ""))
    }

    #[test]
    fn only_the_lines_of_the_moved_stores_change() {
        let other = "[store.o]\npath = '/d/ab'\nclass = 'c'\n";
        let before = "[store.A]\npath = '/d/a' # ours\nmount_point = '/d/a'\nclosed_by_server = true\n\
                      class = 'c'\n[store.b]\nclass = 'c'\npath = '/d/a/b'";
        let after = "[store.A]\npath = '/d/a' # ours\nsource = \"/v/a\"\nmount_point = \"/v/a\"\n\
                     class = 'c'\n[store.b]\nclass = 'c'\npath = '/d/a/b'\nsource = \"/v/a/b\"\n";
        assert_eq!(edited(&format!("{other}{before}")).unwrap(), format!("{other}{after}"));
    }

    #[test]
    fn another_form_is_left_to_the_admin() {
        let refusal = edited("[store]\na = { path = '/d/a', class = 'c' }\n").unwrap_err();
        assert!(refusal.to_string().contains("source = \"/v/a\" yourself"), "{refusal}");
    }
}
