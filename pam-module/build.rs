fn main() {
    // The module starts a thread, which outlasts PAM's use of it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
