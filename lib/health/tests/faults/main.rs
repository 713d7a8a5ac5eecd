//! The verdicts on a node's readings, over time. The end-to-end tests have what depends on Slurm.

mod events;
mod fleet;
mod gpus;
mod host;
mod returns;
mod test_node;
