//! Every slurmstepd pays for loading this plugin, so the load is kept short.

fn main() {
    // With the unwinder linked in, libgcc_s need not be found and loaded as well.
    println!("cargo::rustc-link-lib=static:+whole-archive,-bundle=gcc_eh");
}
