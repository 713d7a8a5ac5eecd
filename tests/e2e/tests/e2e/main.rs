//! sguard on real Slurm daemons. Each test has a sandbox of its own, so they need root.

mod audit;
mod changes;
mod doctor;
mod failing_closed;
mod health;
mod node;
mod sandbox;
mod submit;
mod wipe;
