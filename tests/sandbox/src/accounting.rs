//! slurmdbd on MariaDB, with the site's accounts.

use std::fs::File;

use anyhow::Result;

use crate::site::{LOG_DIR, give_to};
use crate::system::{background, make_dir, run, wait_until, write_file};

pub const SLURM_SETTINGS: &str = "AccountingStorageType=accounting_storage/slurmdbd\n\
    AccountingStorageHost=controller\n\
    AccountingStorageEnforce=associations,qos\n\
    AccountingStorageTRES=gres/gpu\n";

const DBD_CONF: &str = "/etc/slurm/slurmdbd.conf";
const DATABASE_DIR: &str = "/run/mysqld";

const SITE: &[&[&str]] = &[
    &["add", "cluster", "sandbox"],
    &["add", "qos", "high,low"],
    &["add", "account", "general,trial42"],
    &["add", "user", "clinician,analyst,student", "account=general", "defaultaccount=general"],
    &["add", "user", "clinician", "account=trial42"],
    &["modify", "user", "clinician,analyst,student", "set", "qos=normal,high,low"],
];

pub fn start(hides_jobs: bool) -> Result<()> {
    start_database()?;
    let settings = format!(
        "DbdHost=controller\nSlurmUser=slurm\nStorageType=accounting_storage/mysql\nStorageHost=127.0.0.1\n\
         StorageUser=slurm\nLogFile={LOG_DIR}/slurmdbd.log\nPidFile=/run/slurmdbd.pid\n"
    );
    let private = if hides_jobs { "PrivateData=jobs\n" } else { "" };
    write_file(DBD_CONF, settings + private, 0o600)?;
    give_to("slurm", DBD_CONF)?;
    write_file("/run/slurmdbd.pid", "", 0o644)?;
    give_to("slurm", "/run/slurmdbd.pid")?;
    run("slurmdbd", &[])?;
    wait_until("slurmdbd answers", || Ok(run("sacctmgr", &["list", "cluster"]).is_ok()))?;
    SITE.iter()
        .try_for_each(|words| run("sacctmgr", &[&["--immediate"], *words].concat()).map(drop))
}

/// It asks for no password, as only this host can reach it.
fn start_database() -> Result<()> {
    make_dir(DATABASE_DIR, 0o755)?;
    give_to("slurm", DATABASE_DIR)?;
    let (data, socket) =
        (format!("--datadir={DATABASE_DIR}"), format!("--socket={DATABASE_DIR}/mysqld.sock"));
    let common = [
        "--no-defaults",
        "--user=slurm",
        &data,
        "--innodb-log-file-size=8M",
        "--innodb-use-native-aio=0",
    ];
    run("mariadb-install-db", &[&common[..], &["--skip-test-db", "--force"]].concat())?;
    let options =
        [&common[..], &[&socket, "--bind-address=127.0.0.1", "--skip-grant-tables"]].concat();
    background("mariadbd", &options)
        .stderr(File::create(format!("{LOG_DIR}/mariadb.log"))?)
        .spawn()?;
    // With a newer client library, slurmdbd dies if it has to make the database itself.
    let create = ["--no-defaults", &socket, "--execute=create database slurm_acct_db"];
    wait_until("MariaDB answers", || Ok(run("mariadb", &create).is_ok()))
}
