//! Names the differences between Slurm's releases that a plugin's entry points depend on.

use std::env;
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, major, minor, _] = env::var("DEP_SLURM_VERSION")?.parse::<u32>()?.to_be_bytes();
    if (major, minor) < (22, 5) {
        println!("cargo::error=sguard needs Slurm 22.05 or later, and found {major}.{minor:02}");
    }
    println!("cargo::rustc-check-cfg=cfg(modify_has_reply)");
    if (major, minor) >= (23, 2) {
        println!("cargo::rustc-cfg=modify_has_reply");
    }
    Ok(())
}
