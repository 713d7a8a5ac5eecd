//! Every sbatch call pays for loading this plugin, so the load is kept short.

fn main() {
    // Slurm loads a plugin, unloads it and loads it again. This makes the last two steps free.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // With the unwinder linked in, libgcc_s need not be found and loaded as well.
    println!("cargo::rustc-link-lib=static:+whole-archive,-bundle=gcc_eh");
}
