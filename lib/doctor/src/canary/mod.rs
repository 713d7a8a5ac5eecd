//! `sguard doctor --canary` submits real jobs, to prove that refusal, confinement and the wipe work.

mod launch;
pub mod probe;
mod proof;

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::User;
use sguard_access::people::People;
use sguard_policy::{Class, Owner, Policy};
use sguard_setup::local::is_root;
use sguard_types::ClassName;
use sguard_types::text::{listed, quoted};

use crate::{Finding, Findings, Site};

#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// The owner of the jobs, in place of `user` under `[canary]` in the policy.
    pub user: Option<&'a str>,
    /// How long each job may wait for a node, and then for its wipe receipt.
    pub wait: Duration,
}

struct Canary<'s> {
    site: &'s Site,
    policy: &'s Policy,
    user: User,
    classes: Vec<(&'s ClassName, &'s Class)>,
    /// The jobs try to connect to this port on the controller.
    listener: TcpListener,
    wait: Duration,
}

pub(crate) fn run(site: &Site, options: Options) -> Vec<Finding> {
    let mut found = Findings::for_check("canary");
    let remedy = "fix the cause; until then nothing is proven";
    let Some(canary) = found.require(Canary::new(site, options), remedy) else { return found.all };
    let sensitive = canary.policy.classes.iter().filter(|(_, class)| class.is_inherited());
    let (usable, barred): (Vec<_>, Vec<_>) =
        sensitive.partition(|(name, _)| canary.classes.iter().any(|it| it.0 == *name));
    if !barred.is_empty() {
        let (classes, user) = (listed(barred.iter().map(|it| it.0)), &canary.user.name);
        let message = format!("class {classes} is not proven, as {user} may not use it");
        found.warning(message, format!("make {user} a member of the class"));
    }
    found.all.extend(usable.into_iter().flat_map(|(name, class)| canary.prove(name, class)));
    found.all
}

impl<'s> Canary<'s> {
    fn new(site: &'s Site, options: Options) -> Result<Self> {
        ensure!(site.is_controller && is_root(), "the canary needs root on the controller");
        let policy = site.policy.as_ref().ok().context("the canary needs a valid policy")?;
        let name = (options.user.or(policy.canary.user.as_deref()))
            .context("no user is named for the canary; set `user` under [canary] in the policy")?;
        let user =
            User::from_name(name)?.with_context(|| format!("there is no user {}", quoted(name)))?;
        ensure!(!user.uid.is_root(), "the canary must be an ordinary user");
        let groups = People::new(policy)?.with_uid(user.uid.as_raw())?.groups.clone();
        let owner = Owner::Known { name: Some(name), groups: &groups };
        let classes = Vec::from_iter(policy.classes.iter().filter(|(_, it)| it.admits(owner)));
        ensure!(
            classes.iter().any(|(_, class)| class.is_inherited()),
            "{name} may use no sensitive class that is enforced; set mode = \"enforce\", and make {name} a member"
        );
        // A port below 1024, because a job may reach srun's ports, which are above.
        let listener = (900..1024)
            .find_map(|port| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).ok())
            .context("no port from 900 to 1023 is free")?;
        Ok(Self { site, policy, user, classes, listener, wait: options.wait })
    }
}
