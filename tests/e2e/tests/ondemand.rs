//! The Open OnDemand app, in Chromium and behind Apache. `tests/ondemand/` stands in for OnDemand.

use std::process::Command;

use sguard_e2e::{Cluster, Outcome, quote, shipped};

const APP: &str = "/data/public/jupyterlab";
const PORTAL: &str = "/data/public/ondemand";

/// The steps of `browser.py` that try to save a file.
const DOWNLOADS: &str = "blob button files nbconvert";

/// JupyterLab with a token, and with the settings that let it work behind the proxy.
const PLAIN_JUPYTER: &str = "exec jupyter lab /data/phi --no-browser --ip=$SGUARD_ADDRESS \
    --ServerApp.base_url=/node/$SLURMD_NODENAME/$JUPYTER_PORT/ --ServerApp.allow_origin=* \
    --ServerApp.disable_check_xsrf=True";

fn science() -> String {
    std::env::var("SGUARD_TEST_SCIENCE").expect("run `make test-science`") + "/bin"
}

/// A cluster with the portal on its login host, and the app installed as the manual says.
fn site() -> Cluster {
    let cluster = Cluster::with_phi("web_proxies = [\"10.88.0.2\"]\nconsole_limit = \"16M\"", "");
    let sources = ["ondemand/jupyterlab", "tests/ondemand"].map(shipped);
    Outcome::of(Command::new("cp").arg("-r").args(sources).arg(cluster.path("/data/public")))
        .succeeds();
    cluster.admin(&format!(
        "chmod -R a+rX {APP} {PORTAL}; sed -i 's|^# Add what .*|PATH={}:$PATH|' {APP}/template/script.sh
         cd /vault/trial; echo MARKER | tee record button.csv; head -c 20M /dev/urandom >large
         echo '<svg id=\"plot\" xmlns=\"http://www.w3.org/2000/svg\"/>' >plot.svg
         cp {PORTAL}/study.ipynb .; chown clinician *",
        science()
    ));
    let pages = format!("install -D -t /tmp/portal {PORTAL}/sign-in.html");
    cluster.on("login", &format!("{pages}; apache2 -f {PORTAL}/portal.conf")).succeeds();
    cluster
}

/// Starts the clinician's session. The portal shows every user its Connect button, with the token.
fn launch(cluster: &Cluster) -> u32 {
    let dashboard = |words: &str| {
        cluster.user("clinician", &format!("ruby {PORTAL}/dashboard.rb {APP} {words}")).succeeds()
    };
    let job = dashboard("launch data_class=phi work_dir=/data/phi").parse().unwrap();
    cluster.until("grep -rq --include=output.log 'is running at' /vault/trial");
    let publish = format!("echo {} >/tmp/portal/session.html", quote(&dashboard("view")));
    cluster.on("login", &publish).succeeds();
    job
}

fn browse(cluster: &Cluster, user: &str, steps: &str) -> Vec<String> {
    let script = format!("{}/python {PORTAL}/browser.py {user} {steps}", science());
    cluster.on("login", &script).succeeds().lines().map(String::from).collect()
}

/// The statuses that the owner gets for a file: before the token, with its cookie, and with that
/// cookie from another site's page.
fn statuses_of_owner(cluster: &Cluster) -> String {
    let script = r#"cd; eval $(sed -n 's/^\(port\|password\): /\1=/p' $(find ondemand -name connection.yml))
        lab=http://login/node/$(squeue --noheader --format=%N)/$port
        ask() { curl --silent --output /dev/null --cookie jar --cookie-jar jar "$@"; }
        status() { ask --write-out '%{http_code} ' --header "Origin: $1" $lab/api/contents/record; }
        ask --data 'httpd_username=clinician&httpd_password=any' http://login/sign-in; status http://login
        ask --data password=$password $lab/login; status http://login; status http://other.example"#;
    cluster.user("clinician", script).succeeds()
}

#[test]
#[ignore = "make test-science"]
fn only_its_owner_opens_a_session_which_gives_no_file_and_is_cut_at_the_console_limit() {
    let cluster = site();
    let job = launch(&cluster);
    assert_eq!(cluster.admin("find /home -name output.log"), "");
    assert_eq!(cluster.admin("find /home -name connection.yml -execdir stat -c %a . ';'"), "700");

    let refusal = "sguard: only the owner of this session can open it.";
    assert_eq!(browse(&cluster, "student", "page"), [refusal]);
    assert_eq!(statuses_of_owner(&cluster), "403 200 404");
    let seen = browse(&cluster, "clinician", &format!("cell picture {DOWNLOADS} large"));
    assert_eq!(seen, ["MARKER", "origin null", "no file", "no file", "no file", "no file", "cut"]);

    let cut = cluster.record("console", "which was cut at its limit");
    let bytes = cut["sguard.details"]["bytes"].as_u64().unwrap();
    assert!(cut["sguard.job"] == job && (15 << 20..=16 << 20).contains(&bytes), "{cut}");
}

#[test]
#[ignore = "make test-science"]
fn plain_jupyterlab_behind_the_same_proxy_gives_another_user_the_data_and_each_download() {
    let cluster = site();
    cluster.admin(&format!(
        "sed -i '/^export /d; s|^exec .*|{PLAIN_JUPYTER}|' {APP}/template/script.sh"
    ));
    launch(&cluster);
    assert_eq!(statuses_of_owner(&cluster), "403 200 200");
    let seen = browse(&cluster, "student", &format!("cell {DOWNLOADS}"));
    assert_eq!(seen, ["MARKER", "saved", "saved", "saved", "saved"]);
}
