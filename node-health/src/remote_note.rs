//! A node keeps its [`RemoteNote`] in its Comment in Slurm.

use std::io;

use sguard_daemon::remote_note::{self, RemoteNote};
use sguard_slurm::comment::AT_RISK;
use sguard_slurm::{Comment, Node};
use sguard_types::drain::Change;

use crate::shared::Shared;
use crate::slurm::wait_for_turn;

pub fn keep(shared: &Shared) {
    wait_for_turn(shared.monitor.config().nodes);
    remote_note::keep(&shared.common, &InComment(&shared.monitor.node));
}

struct InComment<'n>(&'n Node);

impl RemoteNote for InComment<'_> {
    fn read(&self) -> io::Result<u64> {
        let state = self.0.state().map_err(io::Error::other)?;
        Ok(Comment::new(state.comment).get(AT_RISK).unwrap_or(0))
    }

    fn write(&self, records: u64) -> io::Result<()> {
        let written = self.0.update(|_, comment| {
            comment.set(AT_RISK, &(records > 0).then_some(records));
            Ok((Change::None, ()))
        });
        written.map_err(io::Error::other)
    }
}
