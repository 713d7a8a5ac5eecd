//! Records from the spool to the chain, and every kind of damage to a chain.

mod crashes;
mod forwarding;
mod full_disk;
mod fuzz;
mod host;
mod keys;
mod rotation;
mod search;
mod tampering;
