//! `sguard image`.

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
    /// Check whether a class may run an image, as a node does before each job step
    Check {
        /// The image, as you would give it to srun's --container-image or --container
        image: String,
        /// The class whose `images` rules apply
        #[arg(long, visible_alias = "class", value_name = "NAME", value_parser = ClassName::new)]
        data_class: ClassName,
    },
    /// Print the listing of an OCI bundle. To sign a bundle, sign this listing
    Listing {
        /// The bundle's directory
        bundle: PathBuf,
    },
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
        .with_context(|| format!("class \"{name}\" has no `images`, and so may run any image"))?;
    let kind = if Path::new(&image).is_dir() { Container::Bundle } else { Container::Image };
    let verdict = sguard_image::check(&kind(image), rules, &policy.images);
    let (document, text) = match &verdict {
        Ok(it) => {
            let key = it.key.as_ref().map(|key| format!(", signed with {}", key.display()));
            let text =
                format!("approved for class \"{name}\": {}{}", it.digest, key.unwrap_or_default());
            (
                json!({ "approved": true, "image": it.image, "digest": it.digest, "key": it.key }),
                text,
            )
        }
        Err(Refused { cause, remedy, digest }) => (
            json!({ "approved": false, "cause": cause, "remedy": remedy, "digest": digest }),
            format!("refused: {cause}.\nsguard: {}.", printable(remedy, 2000)),
        ),
    };
    out.print(&document, [format!("sguard: {text}")])?;
    Ok(verdict.is_ok())
}
