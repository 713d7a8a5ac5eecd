//! What each Xid calls for unless the policy says otherwise, after NVIDIA's catalogue.

use sguard_policy::Response::{self, Drain, Ignore, Warn};

pub fn entry(xid: u16) -> (Response, &'static str) {
    match xid {
        13 | 31 => (Ignore, "a fault in a job's own kernel"),
        43 => (Ignore, "a job's channel was stopped"),
        45 => (Ignore, "clean-up after a kill or another Xid"),
        32 | 68 | 69 => (Warn, "an error in a job's commands or the decoder"),
        63 => (Warn, "memory is marked for repair"),
        92 => (Warn, "many single-bit memory errors"),
        94 => (Warn, "a contained memory error"),
        109 => (Warn, "a context switch timed out"),
        48 => (Drain, "double-bit memory error, reset the GPU"),
        95 | 140 => (Drain, "uncontained memory error, reset the GPU"),
        64 => (Drain, "a repair of memory failed, replace the GPU"),
        46 | 62 | 110 | 143 => (Drain, "the GPU or its firmware has stopped, reset the GPU"),
        119 | 120 => (Drain, "GSP firmware error, reset the GPU"),
        74 | 136 | 155 => (Drain, "NVLink error, reset the GPU"),
        156 | 158 => (Drain, "a unit was retired or timed out, reset the GPU"),
        54 => (Drain, "a power cable is missing, inspect the GPU"),
        79 => (Drain, "fallen off the bus, reboot the node"),
        // For these, the message's text can change the response.
        144..=150 => (Warn, "NVLink error, reset the GPU if it is fatal"),
        154 => (Drain, "the driver has changed the recovery action, see nvidia-smi"),
        _ => (Warn, "see NVIDIA's catalogue of Xid errors"),
    }
}
