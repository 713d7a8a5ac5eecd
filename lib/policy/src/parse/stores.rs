//! The tables of stores, and the checks between stores.

use std::collections::BTreeMap;
use std::path::Path;

use sguard_types::text::quoted;

use super::classes::{Classes, reference};
use crate::syntax::value::{self, lower, some_names};
use crate::syntax::{Section, named_tables};
use crate::{Stewardship, Store, StoreMembers};

pub fn read_stores(files: &mut [Section], classes: &Classes) -> BTreeMap<String, Store> {
    let (mut stores, mut tables) = (BTreeMap::new(), Vec::new());
    for (name, mut table) in named_tables(files, "store") {
        if table.has_too_many_problems() {
            break;
        }
        stores.extend(read_store(&mut table, classes).map(|store| (name.clone(), store)));
        tables.push((name, table));
    }
    let (mut at_path, mut at_location) = (BTreeMap::new(), BTreeMap::new());
    for (name, store) in &stores {
        at_path.entry(store.path.as_path()).or_insert((name, store));
        at_location.entry(store.location()).or_insert((name, store));
    }
    for (name, table) in tables {
        if let Some(store) = stores.get(&name) {
            check_place(&name, store, &table, &at_path, &at_location);
        }
        table.finish();
    }
    stores
}

fn read_store(table: &mut Section, classes: &Classes) -> Option<Store> {
    let path = table.require("path", value::directory);
    let class = table.require("class", |value| reference(value, classes));
    let (source, region) =
        (table.get("source", value::directory), table.get("region", value::word));
    let mount_point = table.get("mount_point", value::directory);
    let closed_by_server = table.get("closed_by_server", value::flag).unwrap_or(false);
    let mut list = |key| {
        table.get(key, |value| {
            some_names(value, "name one, or leave the key out for the whole class")
        })
    };
    let members = StoreMembers {
        accounts: list("accounts").map(|names| lower(names).into_iter().collect()),
        groups: list("groups").map(|names| names.into_iter().collect()),
    };
    let stewardship = read_stewardship(table);
    let (path, class) = (path?, class?);
    let store =
        Store { path, source, closed_by_server, mount_point, class, region, members, stewardship };
    if store.closed_by_server && store.source.is_some() {
        table.reject("closed_by_server", "a store with a `source` needs no exception; keep one");
    }
    if store.members.is_limited() && !classes[&store.class].protections.confine {
        let key = if store.members.accounts.is_some() { "accounts" } else { "groups" };
        let message = "only a confined class can keep its stores apart; set confine = true in it";
        table.reject(key, message);
    }
    if store.mount_point.as_ref().is_some_and(|point| !store.location().starts_with(point)) {
        let message = "the data does not lie under it; name its directory or one above";
        table.reject("mount_point", message);
    }
    let is_nested =
        |source: &Path| source.starts_with(&store.path) || store.path.starts_with(source);
    if store.source.as_deref().is_some_and(is_nested) {
        table.reject("source", "it and `path` lie one within the other; keep them apart");
    }
    Some(store)
}

fn read_stewardship(table: &mut Section) -> Stewardship {
    Stewardship {
        stewards: table.get("stewards", |value| {
            some_names(value, "name a group, or leave the key out for every steward")
        }),
        retention_days: table.number("retention_days", 1..=36_500),
        legal_hold: table.get("legal_hold", |value| match value.as_bool() {
            Some(_) => Err("name the matter in quotes, or leave the key out for no hold".into()),
            None => value::text(value),
        }),
    }
}

/// The first store at each directory.
type Places<'s> = BTreeMap<&'s Path, (&'s String, &'s Store)>;

fn check_place(name: &str, store: &Store, table: &Section, at_path: &Places, at_location: &Places) {
    let location_key = if store.source.is_some() { "source" } else { "path" };
    let firsts =
        [("path", at_path[store.path.as_path()]), (location_key, at_location[store.location()])];
    if let Some((key, (twin, _))) = firsts.iter().find(|(_, (first, _))| *first != name) {
        return table.reject(key, &format!("store {} has it too; keep one", quoted(twin)));
    }
    let mut outer = store.path.ancestors().filter_map(|dir| at_path.get(dir));
    if store.source.is_none()
        && let Some((outer, _)) = outer.find(|(_, outer)| outer.source.is_some())
    {
        let message =
            format!("it lies in store {}, which has a `source`; give it one too", quoted(outer));
        table.reject("path", &message);
    }
}
