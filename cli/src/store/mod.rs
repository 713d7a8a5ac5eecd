//! `sguard store`: what is done to a store as a whole.

mod fstab;
mod on_host;
mod survey;

pub use self::on_host::Task;
