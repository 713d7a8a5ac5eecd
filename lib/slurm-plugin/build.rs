//! Names the differences between Slurm's releases that a plugin's entry points depend on.

use std::env;
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, major, minor, micro] = env::var("DEP_SLURM_VERSION")?.parse::<u32>()?.to_be_bytes();
    if (major, minor) < (22, 5) {
        println!("cargo::error=sguard needs Slurm 22.05 or later, and found {major}.{minor:02}");
    }
    for (difference, since) in [
        ("modify_has_reply", (23, 2, 0)),
        ("has_container_id", (23, 2, 0)),
        ("host_of_token_is_known", (23, 11, 0)),
        ("join_takes_step", (24, 11, 1)),
        ("has_tls_certificate", (25, 5, 0)),
        ("has_namespace_plugins", (25, 11, 0)),
        ("keeps_pipes_from_steps", (25, 11, 4)),
        ("has_container_type", (26, 5, 0)),
    ] {
        println!("cargo::rustc-check-cfg=cfg({difference})");
        if (major, minor, micro) >= since {
            println!("cargo::rustc-cfg={difference}");
        }
    }
    Ok(())
}
