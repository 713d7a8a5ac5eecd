//! sguard on real Slurm daemons. Each test has a sandbox of its own, so they need root.

mod accounts;
mod audit;
mod changes;
mod directory;
mod doctor;
mod failing_closed;
mod health;
mod installing;
mod live_policy;
mod lua;
mod nested;
mod network;
mod node;
mod processes;
mod rules;
mod sandbox;
mod start;
mod stores;
mod submit;
mod tools;
mod ways_in;
mod wipe;
mod work;
mod writing;
