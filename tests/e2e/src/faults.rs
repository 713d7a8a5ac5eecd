//! Faults, and what the daemons say of them.

use crate::{Cluster, wait_for};

/// It ends within `[health]`, so more of its keys may follow.
pub const QUICK_HEALTH: &str =
    "[health]\npoll_seconds = 1\nclear_seconds = 1\nslowdown_seconds = 1\nboot_grace_seconds = 0\n";

impl Cluster {
    /// With [`QUICK_HEALTH`], and no breaker unless `more` has one.
    pub fn with_health(more: &str) -> Self {
        let breaker = if more.contains("max_drained") { "" } else { "max_drained_percent = 100\n" };
        let cluster = Self::with_phi("", &format!("{QUICK_HEALTH}{breaker}{more}"));
        cluster.until_watched();
        cluster
    }

    /// Waits until each node's daemon has seen its GPUs.
    pub fn until_watched(&self) {
        self.until("for node in {open,secure}{1,2}; do sguard-sandbox on $node -- grep -q GPU- /run/sguard/health.json; done");
    }

    /// Each is a fault's name, perhaps with `--gpu`.
    pub fn inject(&self, node: &str, faults: &[&str]) {
        let lines = faults.iter().map(|fault| format!("sguard-sandbox inject {node} {fault}\n"));
        self.on(node, &String::from_iter(lines)).succeeds();
    }

    pub fn undrain(&self, node: &str) {
        let _ = self.on("controller", &format!("scontrol update NodeName={node} State=UNDRAIN"));
        self.until_all_answer(node);
    }

    /// Waits until the node is in service and shows no start fault.
    pub fn until_back(&self, node: &str) {
        let comment = format!(
            "$(sinfo -hN -n {node} -O Comment: | grep -o 'sguard[:-]unfit\\|sguard: ' || true)"
        );
        self.until(&format!("test -z \"{comment}$(sinfo -hR -n {node})\""));
        self.until_all_answer(node);
    }

    /// After a repair that only a job can confirm: spares the test the node's pause.
    pub fn retry_on(&self, node: &str) {
        self.on(node, "rm -f /run/sguard/start-faults.json").succeeds();
        self.on(node, "touch /etc/slurm/slurm.conf").succeeds();
        self.until_back(node);
    }

    /// A phi job that is sent to the node does not start, for a cause that has each of `texts`.
    /// Either the node's daemon or the job itself may find the fault first.
    pub fn assert_cannot_start_on(&self, node: &str, texts: &[&str]) {
        let job =
            format!("--data-class=phi -w {node} -o /dev/null --wrap='touch /data/phi/ran ran'");
        let job = self.submit("clinician", &job);
        texts.iter().for_each(|text| drop(self.pending_with(job, text)));
        self.cancel(job);
        self.assert_nothing_ran();
    }

    /// Slurm gives a node that it has just returned a job, but no step until the node has answered.
    /// An srun that asks too early sleeps for a minute or more.
    pub fn until_all_answer(&self, nodes: &str) {
        self.until(&format!("test -z \"$(sinfo --noheader --dead --nodes={nodes} --format=%N)\""));
    }

    /// Waits until a line of the host's metrics holds each of `parts`, and gives it.
    pub fn metric(&self, host: &str, parts: &[&str]) -> String {
        let port = if host == "controller" { 9467 } else { 9466 };
        wait_for(&format!("a metric with {parts:?} on {host}"), || {
            let page = self
                .on(host, &format!("curl --silent --noproxy '*' 127.0.0.1:{port}/metrics"))
                .stdout;
            let fits = |line: &&str| parts.iter().all(|part| format!("{line}\n").contains(part));
            page.lines().filter(|line| !line.starts_with('#')).find(fits).map(String::from)
        })
    }

    /// The messages of the records of this action.
    pub fn messages(&self, action: &str) -> Vec<String> {
        let records = self.audit("").into_iter().filter(|record| record["event.action"] == action);
        records.map(|record| record["message"].as_str().unwrap().to_owned()).collect()
    }
}
