//! Whether a plugin was built for the installed Slurm, which need not be the one that is running.

use std::path::Path;

use elf::ElfBytes;
use elf::endian::NativeEndian;
use sguard_slurm_config::SlurmConf;
use sguard_sys::fs::read_regular;

/// Says why Slurm would not load `plugin`. `None` if it would, or if a version cannot be read.
pub fn mismatch(conf: &SlurmConf, plugin: &Path) -> Option<String> {
    let built = version_of(plugin)?;
    let installed = version_of(&conf.find_plugin(Path::new("auth_munge.so"))?)?;
    // Slurm ignores the micro version only for SPANK plugins.
    let (parts, effect) = match plugin.file_name()?.to_str()? {
        "spank_sguard.so" => (2, "no job can be submitted or run here"),
        "job_submit_sguard.so" => (3, "slurmctld will not start with it"),
        _ => (3, "slurmd will not start with it"),
    };
    (built[..parts] != installed[..parts]).then(|| {
        let [built, installed] = [built, installed].map(|[x, y, z]| format!("{x}.{y:02}.{z}"));
        let plugin = plugin.display();
        format!("{plugin} is built for Slurm {built}, and {installed} is installed, so {effect}")
    })
}

/// The major, minor and micro version in the symbol `plugin_version`, which Slurm compares.
fn version_of(plugin: &Path) -> Option<[u8; 3]> {
    let bytes = read_regular(plugin).ok()?;
    let file = ElfBytes::<NativeEndian>::minimal_parse(&bytes).ok()?;
    let (symbols, names) = file.dynamic_symbol_table().ok()??;
    let name_at = |offset: u32| names.get(offset as usize).ok();
    let symbol = symbols.iter().find(|it| name_at(it.st_name) == Some("plugin_version"))?;
    let section = file.section_headers()?.get(symbol.st_shndx.into()).ok()?;
    let at = symbol.st_value.checked_sub(section.sh_addr)?.checked_add(section.sh_offset)?;
    let [_, version @ ..] =
        u32::from_ne_bytes(*bytes.get(at as usize..)?.first_chunk()?).to_be_bytes();
    Some(version)
}
