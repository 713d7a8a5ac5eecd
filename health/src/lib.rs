//! GPU faults in the kernel's log, and what each calls for. Nothing here does I/O or reads a clock.

#![forbid(unsafe_code)]

mod catalogue;
mod frame;
mod xid;

pub use frame::{Kmsg, message_of};
pub use xid::{Code, Event, Scanner};
