//! Generates bindings from the headers of the Slurm that the plugins will be loaded into.

use std::cell::Cell;
use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::rc::Rc;

use bindgen::callbacks::{IntKind, ParseCallbacks};

/// Notes `SLURM_VERSION_NUMBER` as bindgen passes it.
#[derive(Debug)]
struct Version(Rc<Cell<Option<i64>>>);

impl ParseCallbacks for Version {
    fn int_macro(&self, name: &str, value: i64) -> Option<IntKind> {
        if name == "SLURM_VERSION_NUMBER" {
            self.0.set(Some(value));
        }
        None
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=SLURM_PREFIX");
    let prefix = env::var("SLURM_PREFIX").unwrap_or_else(|_| "/usr".into());

    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE");
    let include =
        env::var_os("SLURM_INCLUDE").map_or(PathBuf::from(&prefix).join("include"), PathBuf::from);
    let headers = ["slurm/slurm.h", "slurm/spank.h"].map(|name| include.join(name));
    if let Some(missing) = headers.iter().find(|header| !header.exists()) {
        println!(
            "cargo::error={} is missing. Install Slurm's headers (`make setup` does on Debian), \
             or set SLURM_PREFIX to where Slurm is installed.",
            missing.display()
        );
        return Ok(());
    }

    let version = Rc::default();
    let bindings = bindgen::Builder::default()
        .headers(headers.iter().map(|header| header.to_string_lossy()))
        .clang_arg(format!("-I{}", include.display()))
        .allowlist_type("job_desc_msg_t|slurm_conf_t|slurm_err_t|slurm_step_id_t|spank_option")
        .allowlist_function("spank_.*|slurm_error|slurm_info")
        .allowlist_var("SLURM_(VERSION_NUMBER|SUCCESS|ERROR|BATCH_SCRIPT|EXTERN_CONT|INTERACTIVE_STEP)|NO_VAL(16)?|INFINITE|JOB_SHARED_(NONE|OK|USER|MCS)|ALLOC_SID_USER_HOLD")
        .prepend_enum_name(false)
        .generate_comments(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .parse_callbacks(Box::new(Version(Rc::clone(&version))))
        .generate()?;
    bindings.write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("slurm.rs"))?;
    println!("cargo::metadata=version={}", version.take().ok_or("slurm.h has no version")?);
    Ok(())
}
