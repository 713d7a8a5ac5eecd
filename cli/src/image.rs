//! `sguard image`: for whoever puts images in place.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sguard_image::{Refused, listing};
use sguard_policy_file::Loaded;
use sguard_types::text::{printable, quoted};
use sguard_types::{ClassName, Container};

use crate::Output;
use crate::policy::report;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check an image as a node does before a step
    Check {
        /// As for --container-image or --container
        image: String,
        #[arg(long, visible_alias = "class", value_name = "NAME", value_parser = ClassName::new)]
        data_class: ClassName,
    },
    /// Print the listing of an OCI bundle, which is what its signature is of
    Listing { bundle: PathBuf },
}

pub fn run(command: Command, out: &mut Output) -> Result<bool> {
    match command {
        Command::Check { image, data_class } => check(image, &data_class, out),
        Command::Listing { bundle } => {
            ensure!(!bundle.is_file(), "a file needs no listing; sign it as it is");
            listing::write(&bundle, &mut out.to)?;
            Ok(true)
        }
    }
}

fn check(image: String, name: &ClassName, out: &mut Output) -> Result<bool> {
    let policy = match Loaded::live(None) {
        Ok(loaded) => loaded.policy,
        Err(error) => return report(&error, out),
    };
    let class = policy
        .classes
        .get(name)
        .with_context(|| format!("there is no class {}", quoted(name.as_str())))?;
    let rules = class
        .images
        .as_ref()
        .with_context(|| format!("class \"{name}\" has no `images`, and runs any"))?;
    let kind = if Path::new(&image).is_dir() { Container::Bundle } else { Container::Image };
    let verdict = sguard_image::check(&kind(image), rules, &policy.images);
    match &verdict {
        Ok(it) if out.json => out.document(
            &json!({ "approved": true, "image": it.image, "digest": it.digest, "key": it.key }),
        )?,
        Err(Refused { cause, remedy, digest }) if out.json => out.document(
            &json!({ "approved": false, "cause": cause, "remedy": remedy, "digest": digest }),
        )?,
        Ok(it) => {
            let key = it.key.as_ref().map(|key| format!(", signed with {}", key.display()));
            out.line(format_args!(
                "sguard: approved for class \"{name}\": {}{}",
                it.digest,
                key.unwrap_or_default()
            ))?
        }
        Err(Refused { cause, remedy, .. }) => out.line(format_args!(
            "sguard: refused: {cause}.\nsguard: {}.",
            printable(remedy, 2000)
        ))?,
    }
    Ok(verdict.is_ok())
}
