//! What is done to protect each job: its scratch, GPUs, network, console and mail.

use sguard_types::text::shown_or;
use sguard_types::{Console, Destination, Egress, Protections};
use toml::de::DeValue;

use super::{Breach, Check, Job, Key, Rule};
use crate::syntax::value;
use crate::{Class, Client};

pub const RULES: &[Rule] = &[
    Rule {
        key: "scratch",
        read: |key, class| key.set(&mut class.protections.scratch, value::choice),
        show: |class| class.protections.scratch.to_string(),
        is_weaker: |reader, owner| reader.protections.scratch < owner.protections.scratch,
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "max_scratch",
        read: |key, class| class.max_scratch = key.get(value::size),
        show: |class| shown_or(class.max_scratch, "as under [scratch]"),
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "gpu_wipe",
        read: |key, class| key.set(&mut class.protections.gpu_wipe, value::flag),
        show: |class| class.protections.gpu_wipe.to_string(),
        is_weaker: |reader, owner| owner.protections.gpu_wipe && !reader.protections.gpu_wipe,
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "egress",
        read: read_egress,
        show: |class| match &class.protections.egress {
            Egress::Any => "any".into(),
            Egress::Only(allowed) => shown_or(allowed, "none"),
        },
        is_weaker: |reader, owner| reader.protections.egress != stricter(reader, owner).egress,
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "ingress",
        read: |key, class| class.protections.ingress = read_callers(key, &class.protections),
        show: |class| match class.protections.egress {
            Egress::Any => "any".into(),
            Egress::Only(_) => shown_or(&class.protections.ingress, "none"),
        },
        is_weaker: |reader, owner| reader.protections.ingress != stricter(reader, owner).ingress,
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "web_proxies",
        read: |key, class| class.web_proxies = read_callers(key, &class.protections),
        show: |class| shown_or(&class.web_proxies, "none"),
        is_weaker: |reader, owner| {
            owner.protections.egress != Egress::Any
                && !reader.web_proxies.iter().all(|proxy| owner.web_proxies.contains(proxy))
        },
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "fabric_partitioned",
        read: |key, class| key.set(&mut class.fabric_partitioned, value::flag),
        show: |class| class.fabric_partitioned.to_string(),
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "console",
        read: |key, class| key.set(&mut class.protections.console, value::choice),
        show: |class| class.protections.console.to_string(),
        is_set: |class| class.protections.console != Console::Any,
        check: Check::One(console),
        is_weaker: |reader, owner| reader.protections.console < owner.protections.console,
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "console_limit",
        read: |key, class| key.set(&mut class.console_limit, value::size),
        show: |class| class.console_limit.to_string(),
        ..Rule::NO_QUEUE
    },
    // Needs the queue, as the prolog takes the mail options off the job.
    Rule {
        key: "mail",
        read: |key, class| key.set(&mut class.protections.mail, value::flag),
        show: |class| class.protections.mail.to_string(),
        is_set: |class| !class.protections.mail,
        is_weaker: |reader, owner| reader.protections.mail && !owner.protections.mail,
        ..Rule::DEFAULT
    },
];

fn stricter(one: &Class, other: &Class) -> Protections {
    one.protections.stricter(&other.protections)
}

fn read_egress(key: &mut Key, Class { protections, .. }: &mut Class) {
    key.set(&mut protections.egress, |value: &DeValue| match value.as_str() {
        Some(word) if word.trim().eq_ignore_ascii_case("any") => Ok(Egress::Any),
        Some(_) => Err("write \"any\", or a list like [] or [\"10.2.0.0/16:443\"]".into()),
        None => value::list(value, TryFrom::try_from).map(Egress::Only),
    });
    if protections.egress != Egress::Any && !protections.excludes_others() {
        let message = "a class with limited egress cannot share nodes; \
                       set isolation to \"user\", \"node\" or \"class\", or egress to \"any\"";
        key.table.reject("isolation", message);
    }
}

fn read_callers(key: &mut Key, protections: &Protections) -> Vec<Destination> {
    let callers = key.get(|it| value::list(it, TryFrom::try_from)).unwrap_or_default();
    if protections.egress == Egress::Any && !callers.is_empty() {
        let message = "with egress \"any\" everyone may connect; set egress to a list";
        key.table.reject(key.name, message);
    }
    callers
}

fn console<'j>(job: &'j Job) -> Option<Breach<'j>> {
    let console = job.class.protections.console;
    let is_broken = match job.request.client {
        Client::Batch => false,
        Client::Interactive => console == Console::None,
        Client::Redirected => console != Console::Any,
    };
    let wording = move || {
        let refusal = console.refusal(job.name);
        (refusal.problem, refusal.remedy.into())
    };
    is_broken.then(|| job.breach("console", wording))
}
