//! `make soak`: a long run of mixed jobs amid faults, the plugin's memory, and the plugins under
//! valgrind. An argument picks the parts whose name holds it. Anything wrong panics.

#![forbid(unsafe_code)]

mod faults;
mod jobs;
mod memory;

fn main() {
    let parts =
        [("valgrind", memory::valgrind as fn()), ("memory", memory::growth), ("jobs", jobs::run)];
    let wanted = std::env::args().nth(1).unwrap_or_default();
    let picked = Vec::from_iter(parts.iter().filter(|(name, _)| name.contains(&wanted)));
    assert!(!picked.is_empty(), "the parts are valgrind, memory and jobs");
    picked.iter().for_each(|(_, run)| run());
    println!("sguard: the soak has passed");
}
