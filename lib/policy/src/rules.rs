//! A class's rules, one function each.

use jiff::SignedDuration;
use sguard_types::{ClassName, Console, Isolation, Permit, TimeLimit};

use crate::request::items;
use crate::{Class, Client, Defaults, Owner, Policy, Reason, Request, Stage};

impl Class {
    pub fn admits(&self, owner: Owner) -> bool {
        match owner {
            _ if !self.has_members() => true,
            Owner::CheckedByController => true,
            Owner::Unknown => false,
            Owner::Known { name, groups } => {
                self.groups.iter().flatten().any(|group| groups.contains(group))
                    || self.users.iter().flatten().any(|user| Some(user.as_str()) == name)
            }
        }
    }
}

impl Policy {
    pub fn usable_classes(&self, owner: Owner) -> impl Iterator<Item = (&ClassName, &Class)> {
        self.classes.iter().filter(move |(_, class)| class.admits(owner))
    }

    /// Those of the class's partitions that lie in its regions.
    pub fn usable_partitions<'p>(&'p self, class: &'p Class) -> impl Iterator<Item = &'p str> {
        let is_usable =
            |name: &&str| class.regions.is_none() || class.allows_region(self.region_of(name));
        class.partitions.iter().map(String::as_str).filter(is_usable)
    }
}

pub(crate) struct Rules<'p, 'r> {
    pub policy: &'p Policy,
    pub name: &'p ClassName,
    pub class: &'p Class,
    pub request: &'r Request<'r>,
}

impl<'p> Rules<'p, '_> {
    pub fn defaults(&self) -> Defaults<'p> {
        let (class, request) = (self.class, self.request);
        let mut defaults = Defaults::default();
        if request.stage == Stage::Existing {
            return defaults;
        }
        defaults.study = self.study();
        if request.partitions().next().is_none() {
            // With none in its regions, the first is taken so that `regions` refuses it.
            let first = class.partitions.first().map(String::as_str);
            defaults.partition = self.policy.usable_partitions(class).next().or(first);
        }
        if items(request.qos).next().is_none() {
            defaults.qos = class.qos.iter().flatten().next().map(String::as_str);
        }
        if request.time_limit.is_none() && (class.max_time.is_some() || class.agreement.is_some()) {
            defaults.time_limit = Some(self.default_time(&defaults));
        }
        defaults
    }

    fn default_time(&self, defaults: &Defaults) -> TimeLimit {
        let of_partition = |name| self.request.layout?.partitions.get(name)?.default_time;
        let limits = self.partitions(defaults).filter_map(of_partition).chain(self.class.max_time);
        limits.fold(TimeLimit::Unlimited, Ord::min)
    }

    /// The rules that the job breaks, and the permits that it rests on. A new job that names no
    /// time limit gets one that ends with them.
    pub fn judge(&self, defaults: &mut Defaults) -> (Vec<Reason>, Vec<Permit>) {
        let (request, mut broken, mut used) = (self.request, Vec::new(), Vec::<Permit>::new());
        for reason in self.broken(defaults) {
            let Some(permit) = reason.best_permit(request.permits) else {
                broken.push(reason);
                continue;
            };
            let left = request.starts_at.map(|start| permit.until.duration_since(start));
            let most = left.and_then(TimeLimit::at_most);
            let fits = match (request.time_limit.filter(|_| !request.is_open_ended), request.stage)
            {
                (Some(asked), _) => most.is_some_and(|most| asked <= most),
                (None, Stage::New) => most.is_some(),
                // Its limit is to be cut, and Slurm has none below a minute.
                (None, _) if request.time_limit.is_some() => most.is_some(),
                (None, Stage::Existing) => left.is_some_and(|left| left.is_positive()),
            };
            // The class itself allows more than is left of the override.
            let is_no_help = request.stage == Stage::New
                && matches!(reason, Reason::TooLong { max, .. } if most <= Some(max));
            if is_no_help {
                broken.push(reason);
            } else if !fits {
                let (reason, permit) = (reason.into(), permit.clone());
                broken.push(Reason::OutlastsPermit { reason, permit, left: most });
            } else if !used.contains(permit) {
                used.push(permit.clone());
            }
            if fits && request.stage == Stage::New && request.time_limit.is_none() {
                let usual = defaults.time_limit.unwrap_or_else(|| self.default_time(defaults));
                defaults.time_limit = most.min(Some(usual));
            }
        }
        (broken, used)
    }

    fn is_permitted(&self, reason: &Reason) -> bool {
        self.request.permits.iter().any(|permit| reason.is_waived_by(permit))
    }

    /// Up to the first that no permit covers, so that a permit hides no other reason.
    fn first_of(&self, reasons: impl IntoIterator<Item = Reason>) -> Vec<Reason> {
        let mut found = Vec::<Reason>::new();
        for reason in reasons {
            let is_last = !self.is_permitted(&reason);
            if is_last || !found.iter().any(|earlier| self.share_a_permit(earlier, &reason)) {
                found.push(reason);
            }
            if is_last {
                break;
            }
        }
        found
    }

    fn share_a_permit(&self, one: &Reason, other: &Reason) -> bool {
        self.request
            .permits
            .iter()
            .any(|permit| one.is_waived_by(permit) && other.is_waived_by(permit))
    }

    fn broken(&self, defaults: &Defaults) -> Vec<Reason> {
        let partition = [self.partition(), self.region(defaults)].into_iter().flatten();
        let any_node = std::iter::once_with(|| self.any_node(defaults)).flatten();
        // On a wrong partition the nodes are wrong too, and saying so adds nothing.
        let place = self.first_of(partition.chain(self.nodes()).chain(any_node));
        let limits = [self.qos(), self.time(), self.gpus(defaults), self.agreement(defaults)];
        let members = self.members();
        // Who may not use the class is not told where its stores are.
        let may_use = members.as_ref().is_none_or(|reason| self.is_permitted(reason));
        let outputs = may_use.then(|| self.outputs(defaults)).flatten();
        let stores = may_use.then(|| self.closed_stores(defaults)).flatten();
        let rest =
            [self.isolation(), stores, outputs, self.console()].into_iter().chain(limits).flatten();
        let rest = rest.chain(self.posture()).chain(may_use.then(|| self.images()).flatten());
        [members, self.account()].into_iter().flatten().chain(place).chain(rest).collect()
    }

    fn partitions<'d>(
        &'d self,
        defaults: &Defaults<'d>,
    ) -> impl Iterator<Item = &'d str> + use<'d> {
        items(self.request.partition).chain(defaults.partition)
    }

    fn allowed_partitions(&self) -> Vec<String> {
        self.policy.usable_partitions(self.class).map(String::from).collect()
    }

    fn members(&self) -> Option<Reason> {
        let owner = self.request.owner;
        (!self.class.admits(owner)).then(|| {
            let (class, groups) =
                (self.name.clone(), self.class.groups.clone().unwrap_or_default());
            let usable = self.policy.usable_classes(owner).map(|(name, _)| name.clone());
            match owner {
                Owner::Unknown => Reason::GroupsUnknown { class },
                _ => Reason::NotAMember { class, groups, usable: usable.collect() },
            }
        })
    }

    fn account(&self) -> Option<Reason> {
        let own = || self.policy.class_of_account(self.request.account?);
        let is_bound = self.class.require_account || self.request.rests_on_account;
        (is_bound && own() != Some(self.name)).then(|| {
            let (class, allowed) = (self.name.clone(), self.class.accounts.clone());
            match self.class.require_account {
                true => Reason::WrongAccount { class, allowed },
                false => Reason::WouldShedClass { class, allowed },
            }
        })
    }

    fn partition(&self) -> Option<Reason> {
        let forbidden: Vec<&str> = (self.request.partitions())
            .filter(|asked| !self.class.partitions.iter().any(|allowed| allowed == asked))
            .collect();
        (!forbidden.is_empty()).then(|| Reason::ForbiddenPartition {
            class: self.name.clone(),
            asked: forbidden.join(","),
            allowed: self.allowed_partitions(),
        })
    }

    fn region(&self, defaults: &Defaults) -> Option<Reason> {
        let regions = self.class.regions.as_ref()?;
        let is_outside = |name: &&str| !self.class.allows_region(self.policy.region_of(name));
        self.partitions(defaults).find(is_outside).map(|asked| Reason::OutsideRegions {
            class: self.name.clone(),
            asked: asked.to_owned(),
            regions: regions.clone(),
            allowed: self.allowed_partitions(),
        })
    }

    fn nodes(&self) -> impl Iterator<Item = Reason> {
        self.request.nodes.iter().flat_map(|node| {
            let faults =
                self.request.layout.map(|it| self.policy.node_faults(self.class, it, node));
            faults.into_iter().flatten().flatten().map(|fault| Reason::ForbiddenNode {
                class: self.name.clone(),
                node: node.clone(),
                fault,
            })
        })
    }

    /// Slurm would refuse such a job too, but without a word on why.
    fn any_node(&self, defaults: &Defaults) -> Option<Reason> {
        let layout = self.request.layout.filter(|_| self.class.restricts_nodes())?;
        let partitions = self.partitions(defaults).filter_map(|name| layout.partitions.get(name));
        let mut first = None;
        for node in partitions.flat_map(|partition| &partition.nodes) {
            let fault = self.policy.node_fault(self.class, layout, node)?;
            first.get_or_insert((node, fault));
        }
        first.map(|(node, fault)| Reason::NoNode {
            class: self.name.clone(),
            node: node.clone(),
            fault,
        })
    }

    fn posture(&self) -> Option<Reason> {
        self.request.postures?.iter().find_map(|(node, met)| {
            let lacks = Some(self.class.unmet_by(Some(met))).filter(|it| !it.is_empty())?;
            Some(Reason::UntrustedNode { class: self.name.clone(), node: node.clone(), lacks })
        })
    }

    fn images(&self) -> Option<Reason> {
        let rules = self.class.images.as_ref()?;
        let fault = self.request.containers.iter().find_map(|it| rules.judge(it).err())?;
        Some(Reason::UnapprovedImage { class: self.name.clone(), fault, rules: rules.clone() })
    }

    fn closed_stores(&self, defaults: &Defaults) -> Option<Reason> {
        let job = self.visitor(defaults.study.or(self.request.study));
        let store = self.policy.open_store_of(&job).filter(|_| !self.request.ignores_open_stores);
        store.map(|store| Reason::OpenStore { class: self.name.clone(), store: store.into() })
    }

    fn isolation(&self) -> Option<Reason> {
        let is_own = |node: &String| {
            self.request
                .layout
                .is_some_and(|layout| self.policy.is_dedicated(self.name, layout, node))
        };
        let is_broken = match self.class.protections.isolation {
            _ if !self.request.shares_nodes => false,
            Isolation::Shared => false,
            Isolation::Class => !self.request.nodes.iter().all(is_own),
            Isolation::Node => true,
        };
        is_broken.then(|| Reason::SharesNodes { class: self.name.clone() })
    }

    fn console(&self) -> Option<Reason> {
        let console = self.class.protections.console;
        let is_broken = matches!(
            (console, self.request.client),
            (Console::Terminal | Console::None, Client::Redirected)
                | (Console::None, Client::Interactive)
        );
        is_broken.then(|| Reason::ClosedConsole { class: self.name.clone(), console })
    }

    fn qos(&self) -> Option<Reason> {
        let allowed = self.class.qos.as_ref()?;
        let is_forbidden =
            |asked: &&str| !allowed.iter().any(|qos| qos.eq_ignore_ascii_case(asked));
        items(self.request.qos).find(is_forbidden).map(|asked| Reason::ForbiddenQos {
            class: self.name.clone(),
            asked: asked.to_owned(),
            allowed: allowed.clone(),
        })
    }

    fn time(&self) -> Option<Reason> {
        let (asked, max) = self.request.time_limit.zip(self.class.max_time)?;
        (asked > max).then(|| Reason::TooLong { class: self.name.clone(), asked, max })
    }

    /// Whole nodes come with their GPUs. Of the last node only one counts, as the job had no choice.
    fn gpus_of_whole_nodes(&self, defaults: &Defaults) -> Option<u64> {
        let layout = self.request.layout;
        let layout = layout.filter(|_| self.class.protections.isolation == Isolation::Node)?;
        let of_partition = |name: &str| Some(layout.partitions.get(name)?.fewest_gpus);
        let of_class = || self.class.partitions.iter().filter_map(|name| of_partition(name)).min();
        let each = self.partitions(defaults).filter_map(of_partition).min().or_else(of_class)?;
        let nodes = self.request.node_count.max(self.request.nodes.len() as u64);
        Some(nodes.saturating_sub(1).saturating_mul(each).saturating_add(each.min(1)))
    }

    fn gpus(&self, defaults: &Defaults) -> Option<Reason> {
        let max = self.class.max_gpus?;
        let asked = self.request.gpus.max(self.gpus_of_whole_nodes(defaults).unwrap_or(0));
        (asked > max.into()).then(|| Reason::TooManyGpus { class: self.name.clone(), asked, max })
    }

    fn agreement(&self, defaults: &Defaults) -> Option<Reason> {
        let agreement = self.class.agreement.as_ref()?;
        let left = agreement.expires.duration_since(self.request.starts_at?);
        let fits = match self.request.time_limit.or(defaults.time_limit) {
            Some(TimeLimit::Minutes(minutes)) => SignedDuration::from_mins(minutes.into()) <= left,
            Some(TimeLimit::Unlimited) => false,
            None => left.is_positive(),
        };
        (!fits).then(|| Reason::OutlastsAgreement {
            class: self.name.clone(),
            agreement: agreement.clone(),
            left: TimeLimit::at_most(left),
        })
    }
}
