//! `sguard data scan`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use serde_json::json;
use sguard_access::caller::Caller;
use sguard_audit::Action;
use sguard_data::scan::{Scanner, Totals};
use sguard_data::{Name, Place, Spot, Tree};
use sguard_state::paths;
use sguard_types::text::printable;

use super::display::{Rows, bytes_bar, scan_lines};
use super::steward::{Steward, merged, outcome};
use crate::{Output, trail};

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if it finds something, or cannot read something.")]
pub struct Arguments {
    /// Files and folders. It follows no symlink within them, and stays on their mounts
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Exit with 1 also for files that it does not understand
    #[arg(long)]
    strict: bool,
    /// For the site's patterns [default: sguard.toml beside slurm.conf, if there is one]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub fn run(
    Arguments { paths, strict, policy }: Arguments,
    caller: &Caller,
    out: &mut Output,
) -> Result<bool> {
    let file = policy.or_else(|| Some(paths::policy()).filter(|file| file.exists()));
    let patterns =
        file.as_deref().map(sguard_policy_file::load).transpose()?.map(|policy| policy.patterns);
    let mut scanner = Scanner::new(&patterns.unwrap_or_default())?;
    // Off the record, a role has no more than its own rights.
    let steward =
        (trail::is_kept() && paths::policy().exists()).then(|| Steward::new(caller, Action::Scan));
    let (steward, mut spots, mut stores) = (steward.transpose()?, Vec::new(), Vec::new());
    for typed in &paths {
        let tended = steward
            .as_ref()
            .map(|it| with_roots_rights(it, typed, &mut stores))
            .transpose()?
            .flatten();
        let own = || {
            // The error would spell out the path.
            let unmasked = |error: std::io::Error| {
                anyhow!("cannot scan {}: {}", scanner.masked(&Name::of(typed)), error.kind())
            };
            Spot::find(typed, caller.account()?.as_ref()).map_err(unmasked)
        };
        let mut spot = tended.map_or_else(own, Ok)?;
        spot.tree.stay_on_one_mount();
        spots.push(spot);
    }

    let progress =
        bytes_bar("scanning", || spots.iter().map(Spot::bytes).fold(0, u64::saturating_add));
    let (mut rows, mut totals) = (Rows::new(out), Totals::default());
    for spot in &spots {
        scanner.spot(spot, &progress, &mut totals, |path, scanned| {
            rows.add(
                &progress,
                scan_lines(&path, &scanned),
                &merged(json!({ "path": path }), &scanned),
            )
        })?;
    }
    drop(progress);
    let is_clean =
        totals.with_findings + totals.unread == 0 && !(strict && totals.not_understood > 0);
    let text = format!(
        "scanned {} file(s): {} with likely identifiers, {} not understood, {} not read; {} symlink(s) not followed",
        totals.files, totals.with_findings, totals.not_understood, totals.unread, totals.symlinks
    );
    if steward.is_some() {
        let mut record = trail::by_admin(
            Action::Scan,
            outcome(is_clean),
            text.clone(),
            merged(json!({ "event": "end" }), &totals),
        )?;
        stores.sort();
        stores.dedup();
        record.stores = stores.iter().take(20).map(|name| printable(name, 200)).collect();
        trail::keep(record)?;
    }
    let lacking = match file {
        None => ". This host has no policy, so no pattern of the site's was used",
        Some(_) if totals.files == 0 && steward.is_none() => {
            ". A store with a source shows its files only in its jobs, and to a steward with sudo"
        }
        Some(_) => "",
    };
    rows.finish(format_args!("sguard: {text}{lacking}"), &totals)?;
    Ok(is_clean)
}

/// For a path in a store, by either of the store's own paths, or in one of the `scan_roots`.
fn with_roots_rights<'s>(
    steward: &'s Steward,
    typed: &Path,
    stores: &mut Vec<&'s str>,
) -> Result<Option<Spot>> {
    let (policy, full) = (&steward.policy, std::path::absolute(typed)?);
    let tops = policy
        .stores
        .iter()
        .flat_map(|(name, it)| [(it.path.as_path(), name), (it.location(), name)]);
    let store = tops.filter(|(top, _)| full.starts_with(top)).max_by_key(|(top, _)| *top);
    let root = policy
        .data
        .scan_roots
        .iter()
        .find(|top| full.starts_with(top) && steward.caller.is_limited);
    let (top, tree) = match (store, root) {
        (Some((top, name)), _) => {
            stores.push(name);
            (top, steward.place(name)?.tree)
        }
        (None, Some(top)) => {
            let real = sguard_confine::stores::resolve(top)?;
            let (mut tree, all) = (Tree::open(&real, None)?, Place::all(policy));
            tree.leave_out(all.iter().map(|(.., real)| real.as_path()));
            (top.as_path(), tree)
        }
        (None, None) => return Ok(None),
    };
    Ok(Some(Spot { tree, within: Name::of(full.strip_prefix(top)?), typed: Name::of(typed) }))
}
