//! Takes a cluster from installed files to protected jobs, and back.
//!
//! [`init`], [`enable`], [`disable`] and [`close`] each hold one command, as an ordered list of
//! steps. They run on the controller. What they do on each host is a `Step`, which `hosts` sends
//! there through root's ssh.

#![forbid(unsafe_code)]

pub mod close;
pub mod disable;
pub mod enable;
pub mod fit;
pub mod hosts;
pub mod init;
pub mod local;
pub mod obstacles;
pub mod plugin_version;
pub mod privacy;
mod restart;
pub mod slurm_files;
mod step;

pub use self::step::run_steps_from;

/// More warnings or failures of one kind than this are left out, as nobody would read them.
pub const MOST_SHOWN: usize = 20;

/// Tells the admin one line, while a command is still working.
pub type Say<'s> = &'s mut dyn FnMut(String) -> std::io::Result<()>;
