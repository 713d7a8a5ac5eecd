//! Records from the spool to the chain, and every kind of damage to a chain.

mod crashes;
mod forwarding;
mod fuzz;
mod keys;
mod rig;
mod rotation;
mod tampering;
