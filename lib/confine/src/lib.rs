//! Works out what goes into a job's view and firewall, and watches the files that it opens.

#![forbid(unsafe_code)]

pub mod file_watch;
pub mod firewall_log;
pub mod home;
pub mod host_names;
pub mod layers;
pub mod node_addresses;
pub mod stores;
