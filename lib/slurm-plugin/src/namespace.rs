//! The entry points of a plugin of the kind that Slurm calls `job_container` and, from 25.11 on,
//! `namespace`. It is the only kind that slurmd asks before it writes a broadcast file.

use std::ffi::c_int;

use sguard_types::JobId;

use crate::guard::{guarded, status};

#[cfg(has_namespace_plugins)]
pub const PLUGIN_TYPE: &[u8; 17] = b"namespace/sguard\0";
#[cfg(not(has_namespace_plugins))]
pub const PLUGIN_TYPE: &[u8; 21] = b"job_container/sguard\0";

/// Runs as root in a child of slurmd, which then becomes the user `uid` and opens the file. An
/// error stops the broadcast.
type BeforeBroadcast = fn(job: JobId, uid: u32) -> Result<(), String>;

/// Slurm also calls this for its own scripts, which run as root, and for each step and task, which
/// the SPANK plugin handles. Those calls do nothing.
#[doc(hidden)]
pub fn join(hook: BeforeBroadcast, job: u32, uid: u32, starts_step: bool) -> c_int {
    status(guarded(|| match JobId::new(job) {
        Some(job) if uid != 0 && !starts_step && !is_slurmstepd() => hook(job, uid),
        _ => Ok(()),
    }))
}

fn is_slurmstepd() -> bool {
    // After an upgrade the kernel adds " (deleted)" to the name.
    let program = std::env::current_exe().unwrap_or_default();
    program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"slurmstepd"))
}

/// Exports a plugin named `sguard`, whose only hook is a `BeforeBroadcast`.
#[macro_export]
macro_rules! export_namespace_plugin {
    ($hook:path) => {
        const _: () = {
            use ::std::ffi::c_int;

            $crate::plugin_identity!(b"sguard\0", $crate::namespace::PLUGIN_TYPE);
            $crate::namespace_join!($hook);

            // Slurm refuses a plugin that lacks any function of its release. These ignore their
            // arguments, and do nothing.
            $crate::export_namespace_plugin!(
                c_int = 0: container_p_create, container_p_add_cont, container_p_join_external,
                container_p_delete, container_p_restore, container_p_reconfig,
                container_p_stepd_create, container_p_stepd_delete, container_p_send_stepd,
                container_p_recv_stepd, namespace_p_join_external, namespace_p_restore,
                namespace_p_stepd_create, namespace_p_stepd_delete, namespace_p_send_stepd,
                namespace_p_recv_stepd, namespace_p_setup_bpf_token
            );
            $crate::export_namespace_plugin!(bool = true: namespace_p_can_bpf);
        };
    };
    ($result:ty = $value:literal: $($symbol:ident),+) => {
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $symbol() -> $result {
                $value
            }
        )+
    };
}

#[cfg(not(join_takes_step))]
#[doc(hidden)]
#[macro_export]
macro_rules! namespace_join {
    ($hook:path) => {
        #[unsafe(no_mangle)]
        extern "C" fn container_p_join(job: u32, uid: u32) -> c_int {
            $crate::namespace::join($hook, job, uid, false)
        }
    };
}

#[cfg(join_takes_step)]
#[doc(hidden)]
#[macro_export]
macro_rules! namespace_join {
    ($hook:path) => {
        $crate::namespace_join!($hook, container_p_join);
        $crate::namespace_join!($hook, namespace_p_join);
    };
    ($hook:path, $symbol:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $symbol(
            step: Option<&$crate::sys::slurm_step_id_t>,
            uid: u32,
            starts_step: bool,
        ) -> c_int {
            let job = step.map_or(0, |step| step.job_id);
            $crate::namespace::join($hook, job, uid, starts_step)
        }
    };
}
