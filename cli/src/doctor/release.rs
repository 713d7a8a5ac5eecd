//! Whether the plugins fit the Slurm that is installed, which need not be the one that is running.

use std::fs;
use std::path::Path;

use elf::ElfBytes;
use elf::endian::NativeEndian;
use sguard_slurm_config::SlurmConf;

use super::{Check, Scope, error};

pub const NAME: &str = "slurm-release";

pub(super) const CHECKS: &[Check] = &[Check {
    name: NAME,
    scope: Scope::Anywhere,
    needs_root: false,
    sound: "the plugins are built for the installed Slurm",
    run: |site| {
        let names = ["spank_sguard.so"]
            .into_iter()
            .chain(site.is_controller.then_some("job_submit_sguard.so"))
            .chain(["job_container_sguard.so", "namespace_sguard.so"]);
        let files = names.filter_map(|name| site.conf.find_plugin(Path::new(name)));
        let remedy = "build sguard against this Slurm (`make deb` or `make rpm`) and install that, or go back to the Slurm that it fits";
        files
            .filter_map(|file| mismatch(&site.conf, &file))
            .map(|cause| error(cause, remedy))
            .collect()
    },
}];

/// What Slurm itself compares as it loads a plugin: major, minor and micro version.
fn built_for(plugin: &Path) -> Option<[u8; 3]> {
    let bytes = fs::read(plugin).ok()?;
    let file = ElfBytes::<NativeEndian>::minimal_parse(&bytes).ok()?;
    let (symbols, names) = file.dynamic_symbol_table().ok()??;
    let symbol = symbols
        .iter()
        .find(|it| names.get(it.st_name as usize).is_ok_and(|name| name == "plugin_version"))?;
    let section = file.section_headers()?.get(symbol.st_shndx.into()).ok()?;
    let at = symbol.st_value.checked_sub(section.sh_addr)?.checked_add(section.sh_offset)?;
    let [_, version @ ..] =
        u32::from_ne_bytes(*bytes.get(at as usize..)?.first_chunk()?).to_be_bytes();
    Some(version)
}

pub fn mismatch(conf: &SlurmConf, plugin: &Path) -> Option<String> {
    let (own, slurms) =
        (built_for(plugin)?, built_for(&conf.find_plugin(Path::new("auth_munge.so"))?)?);
    let (digits, effect) = match plugin.file_name()?.to_str()? {
        "spank_sguard.so" => (2, "no job can be submitted or run here"),
        "job_submit_sguard.so" => (3, "slurmctld will not start with it"),
        _ => (3, "slurmd will not start with it"),
    };
    let shown = |[major, minor, micro]: [u8; 3]| format!("{major}.{minor:02}.{micro}");
    (own[..digits] != slurms[..digits]).then(|| {
        format!(
            "{} is built for Slurm {}, and {} is installed, so {effect}",
            plugin.display(),
            shown(own),
            shown(slurms)
        )
    })
}
