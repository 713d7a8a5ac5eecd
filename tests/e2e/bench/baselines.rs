//! Slurm with plugins and hooks that do nothing, which shows what part of a cost is Slurm's own.

use sguard_e2e::Cluster;

/// `/bin/true` stands for each of the three programs that sguard needs Slurm to run.
pub fn with_empty_hooks() -> Cluster {
    let cluster = with_empty_spank_plugin();
    cluster.reconfigure("printf '%s=/bin/true\\n' Prolog Epilog PrologSlurmctld >>slurm.conf");
    cluster
}

pub fn with_empty_spank_plugin() -> Cluster {
    let cluster = Cluster::without_sguard();
    cluster.write("/etc/slurm/empty.c", include_str!("empty_spank.c"));
    cluster.reconfigure(
        "cc -O2 -shared -fPIC -o empty.so empty.c; echo required $PWD/empty.so >plugstack.conf",
    );
    cluster
}
