//! `sguard audit gather`, which rsyslog's omprog runs on the controller. rsyslog offers a line again
//! until the answer is "OK". Given the directory of the SIEM's outbox, it fills that.

use std::io::{self, BufRead, Write};
use std::path::Path;

use anyhow::Result;
use sguard_audit_chain::Outbox;
use sguard_state::paths::SIEM_DIR;
use sguard_types::text::printable;

use crate::Output;

pub fn run(dir: &Path, out: &mut Output) -> Result<bool> {
    let mut answer = |text: &str| out.line(text).and_then(|()| out.to.flush());
    answer("OK")?;
    for line in io::stdin().lock().split(b'\n') {
        let stored = match dir == Path::new(SIEM_DIR) {
            true => Outbox(dir).add(&line?),
            false => sguard_audit_chain::gather(dir, &line?),
        };
        match stored {
            Ok(()) => answer("OK")?,
            Err(error) => answer(&format!("sguard: {}", printable(&error.to_string(), 500)))?,
        }
    }
    Ok(true)
}
