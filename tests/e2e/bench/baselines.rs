//! Slurm with plugins and hooks that do nothing. These show what part of a cost is Slurm's own, or
//! the kernel's.

use sguard_e2e::Cluster;

/// slurm.conf has a line for each that sguard needs, as every command takes time to parse them.
pub fn with_empty_hooks() -> Cluster {
    let cluster = Cluster::without_sguard();
    cluster.compile_plugin("spank_empty", include_str!("empty_spank.c"));
    cluster.compile_plugin("job_submit_empty", include_str!("empty_job_submit.c"));
    cluster.reconfigure(
        "echo required spank_empty.so >plugstack.conf
         printf '%s=/bin/true\\n' Prolog Epilog PrologSlurmctld >>slurm.conf
         printf '%s\\n' JobSubmitPlugins=empty PrivateData=jobs JobContainerType=job_container/none >>slurm.conf",
    );
    cluster
}

/// Each task gets a seccomp filter and a BPF program for its packets. Both allow everything.
pub fn with_empty_filters() -> Cluster {
    let cluster = Cluster::without_sguard();
    cluster.compile_plugin("spank_filters", include_str!("empty_filters.c"));
    cluster.reconfigure("echo required spank_filters.so >plugstack.conf");
    cluster
}
