//! The shipped rsyslog configuration of a host, for a site's own controllers.

use serde_json::json;

const SHIPPED: &str = include_str!("../../../slurm-conf/rsyslog-host.conf");

/// It sends to each of `controllers`, given by name and address, through a queue of its own.
pub fn sender_configuration<'c>(
    controllers: impl Iterator<Item = (&'c str, &'c str)>,
    is_controller: bool,
) -> String {
    let start = SHIPPED.find("        action(").unwrap_or(0);
    let end = SHIPPED.rfind("    }\n").unwrap_or(SHIPPED.len());
    let actions = (1..).zip(controllers).map(|(number, (name, address))| {
        let suffix = if number == 1 { String::new() } else { format!("-{number}") };
        SHIPPED[start..end]
            .replace(r#"target="controller""#, &format!("target={}", json!(address)))
            .replace(r#"Peer="controller""#, &format!("Peer={}", json!(name)))
            .replace(r#"name="sguard-audit""#, &format!(r#"name="sguard-audit{suffix}""#))
    });
    let actions = Vec::from_iter(actions);
    let needs_listener = actions.len() > 1 && !is_controller;
    let rest = SHIPPED[end..].replace("\n#>", if needs_listener { "\n" } else { "\n#>" });
    [&SHIPPED[..start], &actions.concat(), &rest].concat()
}
