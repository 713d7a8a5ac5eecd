//! A session is a small job that `sguard` starts with srun, so that a user on a login host can work
//! in a closed store. It is admitted, confined and recorded like any other job of its class.

#![forbid(unsafe_code)]

mod choose;
pub mod inside;
pub mod logs;
mod srun;

pub use self::choose::{Chooser, Wish};
pub use self::inside::own_program;
pub use self::srun::Session;
