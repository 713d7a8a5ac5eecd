//! A store, which is a directory whose data belongs to one class, and its `[store.NAME]` table.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;
use sguard_types::text::{printable, quoted};
use sguard_types::{ClassName, Mode};

use crate::Class;
use crate::syntax::{Section, named_tables, value};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Store {
    pub path: PathBuf,
    /// Where the data really is. If set, the data appears at `path` only inside entitled jobs.
    pub source: Option<PathBuf>,
    /// The site declares that its file server keeps the store from all hosts that users log in to.
    pub closed_by_server: bool,
    /// The store counts as absent unless a file system is mounted here.
    pub mount_point: Option<PathBuf>,
    pub class: ClassName,
    pub region: Option<String>,
    #[serde(flatten)]
    pub members: StoreMembers,
    #[serde(flatten)]
    pub stewardship: Stewardship,
}

impl Store {
    /// Where the data is, as seen from outside any job.
    pub fn location(&self) -> &Path {
        self.source.as_ref().unwrap_or(&self.path)
    }

    /// Whether the policy alone shows that users can reach the store outside jobs.
    pub fn is_open(&self) -> bool {
        self.source.is_none() && !self.closed_by_server
    }

    pub fn close_command(name: &str) -> String {
        format!("`sguard store close {} --login HOSTS`", printable(name, 64))
    }

    /// Whether the store is in another region, so that the nodes in `region` need not have it.
    pub fn is_outside(&self, region: Option<&str>) -> bool {
        self.region.as_deref().zip(region).is_some_and(|(own, other)| own != other)
    }
}

/// Who looks after a store's data, and how long the data is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Stewardship {
    /// The Unix groups of the store's stewards; `None` for every steward.
    pub stewards: Option<Vec<String>>,
    /// `None` keeps files for ever.
    pub retention_days: Option<u32>,
    /// Names a legal matter. While it is set, no file expires.
    pub legal_hold: Option<String>,
}

/// Who, within a store's class, may use the store. A job has to meet each list that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct StoreMembers {
    /// In lower case.
    pub accounts: Option<BTreeSet<String>>,
    pub groups: Option<BTreeSet<String>>,
}

impl StoreMembers {
    /// Whether the store is for only a part of its class.
    pub fn is_limited(&self) -> bool {
        self.accounts.is_some() || self.groups.is_some()
    }

    pub(crate) fn admits(&self, job: &StoreUser) -> bool {
        let has_account = |accounts: &BTreeSet<String>| {
            job.account.is_some_and(|account| accounts.contains(&account.trim().to_lowercase()))
        };
        self.accounts.as_ref().is_none_or(has_account)
            && self.groups.as_ref().is_none_or(|groups| !groups.is_disjoint(job.groups))
    }

    /// Whether everyone who meets these lists meets those of `outer` too.
    pub(crate) fn is_within(&self, outer: &Self) -> bool {
        let fits = |inner: &Option<BTreeSet<_>>, outer: &Option<BTreeSet<_>>| match (inner, outer) {
            (Some(inner), Some(outer)) => inner.is_subset(outer),
            (_, outer) => outer.is_none(),
        };
        fits(&self.accounts, &outer.accounts) && fits(&self.groups, &outer.groups)
    }
}

/// The facts about a job that decide its access to stores.
#[derive(Clone, Copy, Debug)]
pub struct StoreUser<'a> {
    pub class: Option<&'a ClassName>,
    pub mode: Mode,
    pub is_confined: bool,
    pub account: Option<&'a str>,
    pub groups: &'a BTreeSet<String>,
    /// The limited store that the job works in. Other limited stores are hidden from the job if
    /// reading them would keep it from writing to this one.
    pub study: Option<&'a str>,
}

type Classes = BTreeMap<ClassName, Class>;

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
    let class = table.require("class", |it| value::class(&value::word(it)?, classes));
    let source = table.get("source", value::directory);
    let region = table.get("region", value::word);
    let mount_point = table.get("mount_point", value::directory);
    let closed_by_server = table.get("closed_by_server", value::flag).unwrap_or(false);
    let mut list = |key, remedy| table.get(key, |it| value::some_names(it, remedy));
    let remedy = "name one, or leave the key out for the whole class";
    let members = StoreMembers {
        accounts: list("accounts", remedy).map(value::lower).map(BTreeSet::from_iter),
        groups: list("groups", remedy).map(BTreeSet::from_iter),
    };
    let stewards = list("stewards", "name a group, or leave the key out for every steward");
    let retention_days = table.number("retention_days", 1..=36_500);
    let legal_hold = table.get("legal_hold", |value| match value.as_bool() {
        Some(_) => Err("name the matter in quotes, or leave the key out for no hold".into()),
        None => value::text(value),
    });
    let stewardship = Stewardship { stewards, retention_days, legal_hold };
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
        && let Some((outer, _)) = outer.find(|(_, it)| it.source.is_some())
    {
        let message =
            format!("it lies in store {}, which has a `source`; give it one too", quoted(outer));
        table.reject("path", &message);
    }
}
