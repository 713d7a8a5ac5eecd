//! A real directory server, slapd, which the controller reaches over a line that can be slowed.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use crate::Cluster;

const SLAPD_CONF: &str = "include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
modulepath /usr/lib/ldap
moduleload back_mdb
database mdb
suffix o=site
directory /run/ldap
index objectClass,uid,uidNumber,memberUid,cn eq
";

pub struct Ldap {
    delay_ms: Arc<AtomicU64>,
}

impl Ldap {
    /// Users `member1` to `memberN` are in group `remote`, which does not list them. `outsider` is not.
    pub fn start(cluster: &Cluster, members: u32) -> Self {
        let names = || (1..=members).map(|number| format!("member{number}"));
        let mut entries = String::from("dn: o=site\nobjectClass: organization\no: site\n\n");
        for (name, uid) in names().chain(["outsider".into()]).zip(40_001..) {
            entries += &format!(
                "dn: uid={name},o=site\nobjectClass: account\nobjectClass: posixAccount\nuid: {name}\n\
                 cn: {name}\nuidNumber: {uid}\ngidNumber: 100\nhomeDirectory: /\nloginShell: /bin/sh\n\n"
            );
        }
        entries += "dn: cn=remote,o=site\nobjectClass: posixGroup\ncn: remote\ngidNumber: 40000\n";
        entries.extend(names().map(|name| format!("memberUid: {name}\n")));
        cluster.write("/run/ldap/entries", &entries);
        cluster.write("/run/ldap/conf", SLAPD_CONF);
        cluster.admin("slapadd -q -f /run/ldap/conf -l /run/ldap/entries; slapd -f /run/ldap/conf -h ldapi://%2Fdata%2Ffast");

        let ldap = Self { delay_ms: Arc::default() };
        let (listener, fast) =
            (UnixListener::bind(cluster.path("/data/slow")).unwrap(), cluster.path("/data/fast"));
        let delay_ms = Arc::clone(&ldap.delay_ms);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let _ = UnixStream::connect(&fast)
                    .and_then(|server| relay(client, server, Arc::clone(&delay_ms)));
            }
        });
        for (host, socket) in [("controller", "slow"), ("login", "fast"), ("secure1", "fast")] {
            let conf = format!(
                "uri ldapi://%2Fdata%2F{socket}\nbase o=site\nthreads 20\nnss_getgrent_skipmembers yes"
            );
            let script = format!(
                "mkdir /run/nslcd; echo '{conf}' >/etc/nslcd.conf; chmod 600 /etc/nslcd.conf; nslcd"
            );
            cluster.on(host, &script).succeeds();
        }
        cluster.admin("sed -i -E 's/^(passwd|group):.*/& ldap/' /etc/nsswitch.conf");
        cluster.until(
            "test \"$(getent group remote)\" = 'remote:*:40000:' && id -Gn member1 | grep remote",
        );
        ldap
    }

    /// Each question of the controller's then takes this long.
    pub fn delay(&self, delay: Duration) {
        self.delay_ms.store(delay.as_millis() as u64, Ordering::Relaxed);
    }
}

fn relay(
    mut client: UnixStream,
    mut server: UnixStream,
    delay_ms: Arc<AtomicU64>,
) -> io::Result<()> {
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut answers, &mut back));
    thread::spawn(move || -> io::Result<()> {
        let mut question = [0; 4096];
        while let length @ 1.. = client.read(&mut question)? {
            thread::sleep(Duration::from_millis(delay_ms.load(Ordering::Relaxed)));
            server.write_all(&question[..length])?;
        }
        server.shutdown(std::net::Shutdown::Both)
    });
    Ok(())
}
