//! Grants and overrides.

use serde_json::Value;
use sguard_e2e::{Cluster, PHI, steps};

fn id(grant: &Value) -> &str {
    grant["id"].as_str().unwrap()
}

#[test]
fn a_grant_admits_at_once_bounds_its_jobs_and_ends_them_with_it() {
    let cluster = Cluster::start();
    let try_job = |options: &str| {
        cluster.user(
            "student",
            &format!("sbatch --test-only {PHI} -D /data/phi {options} --wrap=true"),
        )
    };
    try_job("").fails_with(&["clinical"]);
    cluster
        .on("controller", &format!("sbatch {PHI} -D /data/phi --wrap=true"))
        .fails_with(&["clinical"]);
    for (line, cause) in [
        ("student phi --for 91d", "max_days = 90"),
        ("student public --for 1h", "open to everyone"),
        ("student pih --for 1h", "the nearest is \"phi\""),
        ("nobody-such phi --for 1h", "there is no user"),
        ("student phi --for 7", "write it like"),
    ] {
        cluster.sudo("manager", &format!("grant {line} --reason cover")).fails_with(&[cause]);
    }

    let grant = cluster.sudo_json("manager", "grant student phi --for 1h --reason '=cover <b>'");
    try_job("--time=59").succeeds();
    try_job("--time=61").fails_with(&[id(&grant), "ends before the job would", "use --time=0"]);
    try_job("--partition=open").fails_with(&["may not run on partition"]);
    cluster.user("analyst", &format!("sbatch {PHI} --wrap=true")).fails_with(&["clinical"]);
    assert!(cluster.admin("sguard explain -u student --class phi").contains(id(&grant)));
    assert!(cluster.admin("sguard classes -u student").contains("granted"));

    // Each node lets it in on the controller's word.
    cluster.admin("echo secret >/vault/trial/notes");
    let read = cluster.srun("student", &format!("{PHI} --nodes=2"), "cat /data/phi/notes");
    assert_eq!(read.succeeds(), "secret\nsecret");
    let sleeper = format!("{PHI} -D /data/phi --wrap='touch ran-$SLURM_JOB_ID; sleep 600'");
    let [running, members] = ["student", "clinician"].map(|user| cluster.submit(user, &sleeper));
    let waiting = cluster.submit("student", &format!("--hold {sleeper}"));
    cluster.until(&format!("test -e /vault/trial/ran-{running} -a -e /vault/trial/ran-{members}"));
    let until: jiff::Timestamp = grant["until"].as_str().unwrap().parse().unwrap();
    let end = cluster.admin(&format!("SLURM_TIME_FORMAT=%s squeue -h -j {running} -o %e"));
    assert!((1..600).contains(&(until.as_second() - end.parse::<i64>().unwrap())), "{end} {until}");
    cluster
        .on("controller", &format!("scontrol update JobId={running} TimeLimit=120"))
        .fails_with(&["denied"]);
    cluster.record("modify", "ends before the job would");

    cluster.sudo("steward", &format!("grant revoke {}", id(&grant))).succeeds();
    try_job("").fails_with(&[id(&grant), "leaves it no time"]);
    assert_eq!(cluster.finish(running), "CANCELLED");
    cluster.user("student", &format!("scontrol release {waiting}")).succeeds();
    assert!(cluster.held(waiting).contains(id(&grant)));
    assert_eq!(cluster.job(members, "State"), "RUNNING");
    cluster.admin(&format!("test ! -e /vault/trial/ran-{waiting}"));

    cluster.record("grant", "cancelled");
    let (report, forms) = cluster.report();
    let row = &report["grants"][0];
    assert_eq!(
        [&row["user"], &row["asked_by"], &row["state"], &row["revoked_by"]],
        ["student", "manager", "revoked", "steward"]
    );
    assert_eq!(row["jobs"], 2);
    assert_eq!(steps(&report, "grant")[2..], ["give student", "revoke student", "cancel student"]);
    assert!(forms.contains("=cover &lt;b&gt;") && forms.contains("\"grant\","), "{forms}");
}

const LEDGER: &str =
    "$(scontrol show config | awk '/^StateSave/ { print $3 }')/sguard/grants.ledger";

/// Brings a grant's end forward, as if its time had passed.
fn leave_seconds(cluster: &Cluster, grant: &Value, seconds: u32) {
    let until = format!("$(date -ud '{seconds} seconds' +%FT%TZ)");
    cluster.admin(&format!("sed -i s/{}/{until}/ {LEDGER}", grant["until"]));
}

#[test]
fn whatever_runs_on_a_grant_ends_with_it() {
    let cluster = Cluster::with_whole_nodes();
    let give = || cluster.sudo_json("manager", "grant student phi --for 1h --reason cover");
    let submit = |options: &str| {
        cluster.submit("student", &format!("{PHI} -D /data/phi {options} --wrap='sleep 600'"))
    };
    let started = |count: u32| {
        cluster.until(&format!("test $(sguard audit show --event start | wc -l) = {count}"))
    };
    let all_have_ended =
        || cluster.until("test -z \"$(squeue -h -t running,suspended,completing)\"");

    // Two tasks run, under ids of their own, and two wait.
    let (grant, array) = (give(), submit("--array=1-4"));
    started(2);
    cluster.admin(&format!(
        "scontrol update PartitionName=secure State=DOWN; scontrol suspend {array}_1"
    ));
    leave_seconds(&cluster, &grant, 0);
    cluster.until("test $(sguard audit show --event grant | grep -c cancelled) = 2");
    cluster.admin(&format!("scancel {array}_3 {array}_4"));
    all_have_ended();
    cluster.admin("scontrol update PartitionName=secure State=UP");

    let (grant, open_ended, timed) = (give(), submit("--hold"), submit("--hold --time=50"));
    leave_seconds(&cluster, &grant, 600);
    assert!(cluster.admin(&format!("sguard explain --job {timed}")).contains("will be held"));
    leave_seconds(&cluster, &cluster.sudo_json("manager", "grant list")["grants"][1], 55);
    cluster.user("student", &format!("scontrol release {open_ended}")).succeeds();
    assert!(cluster.held(open_ended).contains("leaves it no time"));
    leave_seconds(&cluster, &cluster.sudo_json("manager", "grant list")["grants"][1], 0);
    cluster.until(&format!("! grep '\"closed_at\":null' {LEDGER}"));

    let grant = give();
    cluster.admin(&format!("cp {LEDGER} /tmp/whole; truncate -s 9 {LEDGER}"));
    cluster.user("student", &format!("scontrol release {timed}")).succeeds();
    cluster.pending_with(timed, "the grants cannot be read");
    cluster.on("controller", "sguard doctor --only grants").fails_with(&["restore it"]);
    cluster.admin(&format!("cp /tmp/whole {LEDGER}; sguard doctor --only grants"));

    cluster
        .until(&format!("runuser -u student -- sbatch --test-only {PHI} -D /data/phi --wrap=true"));
    let last = submit("");
    started(3);
    // The job passes from one grant to the next.
    let next = give();
    cluster.sudo("manager", &format!("grant revoke {}", id(&grant))).succeeds();
    cluster.until(&format!("test $(grep -o '\"closed_at\":null' {LEDGER} | wc -l) = 1"));
    assert_eq!(cluster.job(last, "State"), "RUNNING");
    cluster.edit_policy("sed -i 's/class.phi/class.health/; s/\"phi\"/\"health\"/' sguard.toml");
    cluster.sudo("manager", &format!("grant revoke {}", id(&next))).succeeds();
    assert_eq!(cluster.finish(last), "CANCELLED");
}

#[test]
fn a_second_approver_is_somebody_else() {
    let cluster = Cluster::with_phi("second_approver = true", "");
    let try_job =
        |user| cluster.user(user, &format!("sbatch --test-only {PHI} -D /data/phi --wrap=true"));
    let grant = cluster.sudo_json("manager", "grant steward phi --for 1h --reason cover");
    let approve = format!("grant approve {}", id(&grant));
    assert_eq!(grant["state"], "waiting");
    cluster.sudo("manager", &approve).fails_with(&["you asked for it"]);
    cluster.sudo("steward", &approve).fails_with(&["it is for you"]);
    cluster.on("controller", &format!("sguard {approve}")).fails_with(&["a person's name"]);
    cluster
        .on("controller", "sguard grant student phi --for 1h --reason x")
        .fails_with(&["a person's name"]);
    try_job("steward").fails_with(&["clinical"]);
    cluster.admin("gpasswd -a analyst sguard-steward");
    assert_eq!(cluster.sudo_json("analyst", &approve)["approved_by"]["name"], "analyst");
    try_job("steward").succeeds();

    // Even where the class asks for no second person, nobody gives it to themselves.
    cluster.edit_policy("sed -i /second_approver/d sguard.toml");
    assert_eq!(
        cluster.sudo_json("manager", "grant manager phi --for 1h --reason me")["state"],
        "waiting"
    );
    try_job("manager").fails_with(&["clinical"]);
    cluster.metric("controller", &["sguard_grants{state=\"waiting\"} 1"]);

    let refusals = steps(&cluster.report().0, "grant").into_iter().filter(|it| it.starts_with('!'));
    assert_eq!(refusals.count(), 4);
}

#[test]
fn a_grant_expires_without_the_daemon() {
    let cluster = Cluster::start();
    let try_job =
        |user| cluster.user(user, &format!("sbatch --test-only {PHI} -D /data/phi --wrap=true"));
    cluster.sudo("manager", "grant steward phi --for 1h --reason cover").succeeds();
    let short = cluster.sudo_json("manager", "grant student phi --for 3s --reason look");
    cluster.stop("controller", "/run/sguard/sguard-controld.pid");
    cluster.until(&format!("sguard grant list | grep '{} expired'", id(&short)));
    try_job("student").fails_with(&[id(&short), "ask your admin for a new one"]);
    cluster.start_daemon("controller", "sguard-controld");
    cluster.record("grant", "has expired");
    try_job("steward").succeeds();
}

#[test]
fn an_override_sets_one_rule_aside_for_one_user_and_heads_the_report() {
    let cluster = Cluster::with_phi("max_gpus = 1", "");
    cluster.admin("gpasswd -a analyst clinical");
    let two_gpus = format!("{PHI} --gpus=2");
    cluster.srun("clinician", &two_gpus, "true").fails_with(&["GPU"]);
    let give =
        |rest: &str| cluster.sudo("manager", &format!("override clinician {rest} --reason outage"));
    give("class.phi.max_gpus --for 13h").fails_with(&["max_override_hours = 12"]);
    give("class.phi.confine --for 1h").fails_with(&["cannot be set aside", "max_time"]);
    give("class.phi.qos --for 1h").fails_with(&["nothing to set aside"]);
    give("class.phi.max_time --for 12h").fails_with(&["longer than max_time"]);
    cluster
        .on("controller", "sguard override clinician class.phi.max_gpus --for 1h --reason x")
        .fails_with(&["a person's name"]);
    cluster
        .sudo("technician", "override clinician class.phi.max_gpus --for 1h --reason x")
        .fails_with(&["not allowed"]);

    give("class.phi.max_gpus --for 1h").succeeds();
    cluster.srun("clinician", &two_gpus, "true").succeeds();
    cluster
        .srun("clinician", &format!("{two_gpus} -p open"), "true")
        .fails_with(&["may not run on partition"]);
    cluster
        .srun("clinician", &format!("{two_gpus} --time=2:00:00"), "true")
        .fails_with(&["and override", "ends before the job would"]);
    cluster.srun("analyst", &two_gpus, "true").fails_with(&["refused"]);
    // A job that needs no override is not bound to it.
    cluster
        .user("clinician", &format!("sbatch --test-only {PHI} -D /data/phi --time=1-0 --wrap=true"))
        .succeeds();

    give("class.phi.partitions --for 1h").succeeds();
    let elsewhere =
        cluster.srun("clinician", &format!("{PHI} -p open"), "hostname; touch /data/finance/out");
    elsewhere.fails_with(&["open", "Read-only"]);
    let canary = cluster.on("controller", "sguard doctor --only policy --canary").stdout;
    assert!(canary.contains("opens every partition to the canary"), "{canary}");
    cluster.until("test $(sguard audit show --user manager --event override | wc -l) = 2");

    cluster.metric("controller", &["sguard_grants{state=\"active\"} 2"]);
    let ends = cluster.metric("controller", &["sguard_override_ends_seconds"]);
    assert!(
        ends.rsplit(' ').next().unwrap().parse::<i64>().unwrap()
            > jiff::Timestamp::now().as_second()
    );
    let (report, forms) = cluster.report();
    let first = &report["exceptions"][0];
    assert_eq!([&first["kind"], &first["user"]], ["override", "clinician"]);
    let text = first["text"].as_str().unwrap();
    assert!(
        ["manager", "class.phi.max_gpus", "until", "outage"].iter().all(|it| text.contains(it)),
        "{text}"
    );
    assert!(forms.find("Overrides: 2").unwrap() < forms.find("Jobs by class").unwrap());
    let (_, after_refused) = forms.split_once("<h3>Refused</h3>").unwrap();
    assert!(after_refused.split_once("Current members").unwrap().0.contains("<h3>Roles</h3>"));
}
