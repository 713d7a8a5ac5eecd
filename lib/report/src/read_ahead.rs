//! Verifies the log on a thread of its own, as that takes as long as all the rest of a report.

use std::ops::Range;
use std::sync::mpsc;
use std::{io, mem, panic, thread};

use sguard_audit_chain::{Log, Verified};

const BATCH_BYTES: usize = 256 << 10;
const WAITING_BATCHES: usize = 8;

/// Consecutive lines of one host.
#[derive(Default)]
struct Batch {
    host: String,
    text: Vec<u8>,
    lines: Vec<Range<usize>>,
}

/// Does what [`Log::read`] does. `see` runs on the calling thread.
pub fn read(log: Log, mut see: impl FnMut(&str, &[u8])) -> io::Result<Verified> {
    let (sender, batches) = mpsc::sync_channel(WAITING_BATCHES);
    let verifier = thread::Builder::new().spawn(move || {
        // A send fails only if the calling thread has panicked.
        let send = |batch| drop(sender.send(batch));
        let mut batch = Batch::default();
        let verified = log.read(|host, line| {
            if batch.host != host || batch.text.len() + line.len() > BATCH_BYTES {
                let text = Vec::with_capacity(BATCH_BYTES);
                send(mem::replace(&mut batch, Batch { host: host.into(), text, lines: vec![] }));
            }
            batch.lines.push(batch.text.len()..batch.text.len() + line.len());
            batch.text.extend_from_slice(line);
        });
        send(batch);
        verified
    })?;
    for Batch { host, text, lines } in batches {
        lines.into_iter().for_each(|line| see(&host, &text[line]));
    }
    verifier.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}
