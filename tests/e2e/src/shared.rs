//! One cluster for several tests that run at the same time.
//!
//! nextest gives each test a process of its own, so they meet through file locks, which the kernel
//! also frees if a test is killed. The first test starts the cluster and waits for the last.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Deref;

use crate::{Cluster, built, release};

pub struct SharedCluster {
    /// Before the cluster, so that the owner waits for its guests before it stops the cluster.
    _role: Option<Role>,
    cluster: Cluster,
}

enum Role {
    /// It has locked this file, which holds the id of the cluster's process 1.
    Owner(File),
    /// It has a shared lock on this file.
    Guest(File),
}

fn open(purpose: &str) -> File {
    let path = built(&format!("shared-cluster-{}.{purpose}", release().unwrap_or_default()));
    File::options().read(true).write(true).create(true).truncate(false).open(path).unwrap()
}

/// Waits until no other process has the lock. Dropping the file frees it.
fn lock(purpose: &str) -> File {
    let file = open(purpose);
    file.lock().unwrap();
    file
}

impl Cluster {
    /// As `Cluster::unconfined("", "")`, but other tests use it too. So a test may change no
    /// setting and no file, may leave only held jobs, and cannot foresee job ids or audit records.
    pub fn shared() -> SharedCluster {
        if env::var_os("NEXTEST").is_none() {
            return SharedCluster { _role: None, cluster: Self::unconfined("", "") };
        }
        let _joining = lock("joining");
        let mut owner = open("owner");
        if owner.try_lock().is_ok() {
            let cluster = Self::unconfined("", "");
            owner.set_len(0).and_then(|()| write!(owner, "{}", cluster.init)).unwrap();
            return SharedCluster { _role: Some(Role::Owner(owner)), cluster };
        }
        let guests = open("guests");
        guests.lock_shared().unwrap();
        let init = io::read_to_string(owner).unwrap().parse().unwrap();
        SharedCluster { _role: Some(Role::Guest(guests)), cluster: Self::attach(init) }
    }
}

impl Deref for SharedCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Role {
    fn drop(&mut self) {
        match self {
            Self::Guest(guests) => guests.unlock().unwrap(),
            Self::Owner(owner) => {
                // More guests may join during this first wait, and none during the second.
                drop(lock("guests"));
                let _locks = (lock("joining"), lock("guests"));
                owner.unlock().unwrap();
            }
        }
    }
}
