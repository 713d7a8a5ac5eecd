//! A node keeps its [`RemoteNote`] in its Comment in Slurm.

use std::io;

use sguard_daemon::remote_note::RemoteNote;
use sguard_slurm::comment::AT_RISK;
use sguard_slurm::{Comment, Node};
use sguard_types::drain::Change;

pub struct InComment<'n>(pub &'n Node);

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
