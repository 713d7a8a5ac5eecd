fn main() {
    // The thread that follows the snapshot ends on its own, so its code must outlive `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
