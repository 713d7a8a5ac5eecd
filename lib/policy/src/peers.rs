//! The jobs that may share nodes and reach each other under `isolation = "user"`.

use ring::digest::{Context, SHA256};
use sguard_types::ClassName;

/// Such jobs can read and write the same stores, so nothing that passes between them is a leak.
#[derive(Clone, Copy)]
pub struct PeerGroup<'a> {
    pub uid: u32,
    pub class: &'a ClassName,
    /// From [`crate::Policy::studies_of`].
    pub studies: &'a [String],
}

impl PeerGroup<'_> {
    /// Equal only for equal groups. With a secret `key`, it tells nothing of the group.
    pub fn id(self, key: &str) -> [u8; 12] {
        let mut digest = Context::new(&SHA256);
        digest.update(&self.uid.to_le_bytes());
        for part in
            [key, self.class.as_str()].into_iter().chain(self.studies.iter().map(|it| &**it))
        {
            digest.update(&(part.len() as u64).to_le_bytes());
            digest.update(part.as_bytes());
        }
        let digest = digest.finish();
        std::array::from_fn(|at| digest.as_ref()[at])
    }

    /// Slurm shows a node's label to every user, so it needs a key.
    pub fn label(self, key: &str) -> String {
        format!("{}{}", Self::LABEL_START, hex::encode(self.id(key)))
    }

    pub const LABEL_START: &'static str = "sguard-";
}
