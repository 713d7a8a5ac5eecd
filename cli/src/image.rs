//! `sguard image`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;
use sguard_image::listing;
use sguard_policy_file::Loaded;
use sguard_types::text::{printable, quoted};
use sguard_types::{ClassName, Container};

use crate::output::{Output, merged};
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
        Command::Listing { bundle } => listing::write(&bundle, &mut out.to).map(|()| true),
    }
}

fn check(image: String, name: &ClassName, out: &mut Output) -> Result<bool> {
    let policy = match Loaded::live(None) {
        Ok(loaded) => loaded.policy,
        Err(error) => return report(&error, out),
    };
    let unknown = || format!("there is no class {}", quoted(name.as_str()));
    let Some(rules) = &policy.classes.get(name).with_context(unknown)?.images else {
        bail!("class \"{name}\" has no `images`, and so may run any image");
    };
    let kind = if Path::new(&image).is_dir() { Container::Bundle } else { Container::Image };
    let verdict = sguard_image::check(&kind(image), rules, &policy.images);
    let (details, text) = match &verdict {
        Ok(it) => {
            let key = it.key.as_ref().map(|key| format!(", signed with {}", key.display()));
            let text = format!("approved for class \"{name}\": {}", it.digest);
            (json!(it), text + &key.unwrap_or_default())
        }
        Err(it) => {
            (json!(it), format!("refused: {}.\nsguard: {}.", it.cause, printable(&it.remedy, 2000)))
        }
    };
    let document = merged(json!({ "approved": verdict.is_ok() }), details);
    out.print(&document, [format!("sguard: {text}")])?;
    Ok(verdict.is_ok())
}
