//! Programs that are too large to fetch for every test run, unedited, in a confined job. Most
//! tests type a recipe of the researcher's page.

use std::process::Command;

use sguard_e2e::{Cluster, Outcome, PHI, Recipe, SSH_OPTIONS, quote};

fn with_environment(script: &str) -> String {
    let prefix = std::env::var("SGUARD_TEST_SCIENCE").expect("run `make test-science`");
    format!("export PATH={prefix}/bin:$PATH; {script}")
}

fn prepared(tool: &str, options: &[&str]) -> (Cluster, Recipe) {
    let (cluster, recipe) = (Cluster::with_shell_node(options, ""), Recipe::of(tool));
    recipe.prepare(&cluster);
    (cluster, recipe)
}

fn typed(cluster: &Cluster, commands: &str) -> String {
    cluster.user("clinician", &with_environment(&format!("cd; {commands}"))).succeeds()
}

/// The output of the batch job that `commands` submit.
fn submitted(cluster: &Cluster, commands: &str) -> String {
    assert_eq!(typed(cluster, commands), "Submitted batch job 1");
    let (state, output) = (cluster.finish(1), typed(cluster, "sguard logs 1"));
    assert_eq!(state, "COMPLETED", "{output}");
    output
}

/// The sandbox has no internet, so a recipe's download runs outside it, in a home that is copied in.
fn download(cluster: &Cluster, commands: &str) {
    let home = tempfile::tempdir().unwrap();
    let script = format!("{commands}cp -r ~/. {}", cluster.path("/home/clinician").display());
    let mut shell = Command::new("bash");
    shell.env("HOME", home.path()).env("CONDA_PKGS_DIRS", home.path().join(".conda/pkgs"));
    Outcome::of(shell.args(["-ec", &with_environment(&script)])).succeeds();
    cluster.admin("chown -R clinician: ~clinician");
}

fn assert_nothing_blocked(cluster: &Cluster) {
    cluster.until("test -z \"$(squeue --noheader)\"");
    for node in ["shell1", "secure1", "secure2"] {
        let log = cluster.on(node, "sguard audit show /var/lib/sguard/audit").succeeds();
        assert!(!log.contains(" denied "), "{log}");
    }
}

/// Starts a recipe's server, and gives what `fetch` gets through the recipe's tunnel.
fn through_tunnel(cluster: &Cluster, recipe: &Recipe, port: u16, fetch: &str) -> String {
    cluster.start_sshd(&["secure1"]);
    let job = typed(cluster, &recipe.commands[0]).rsplit(' ').next().unwrap().parse().unwrap();
    cluster.until(&format!("sguard-sandbox on secure1 -- ss -Hltn | grep :{port}"));
    let tunnel = recipe.commands[1].trim().replace("NODE", &format!("{SSH_OPTIONS} secure1"));
    let curl = "curl() { command curl -fsS --retry 30 --retry-delay 1 --retry-all-errors \"$@\"; }";
    let fetched = typed(cluster, &format!("{tunnel} & trap \"kill $!\" EXIT; {curl}; {fetch}"));
    cluster.cancel(job);
    cluster.record("console", "in all left the job");
    fetched
}

#[test]
#[ignore = "make test-science"]
fn apptainer_runs_an_image_and_its_binds_widen_nothing() {
    let cluster = Cluster::start();
    cluster.admin(&with_environment(
        "echo MARKER >/vault/trial/record; mkdir -p /tmp/image/bin; cp /bin/busybox /tmp/image/bin/
         for tool in sh cat touch; do ln -s busybox /tmp/image/bin/$tool; done
         apptainer --quiet build /data/public/image.sif /tmp/image",
    ));
    let inside = "cat /data/phi/record; for dir in /data/phi /data/public /home/clinician; do touch $dir/new && echo $dir; done; true";
    let run = with_environment(&format!(
        "apptainer exec --bind /data /data/public/image.sif sh -c {}",
        quote(inside)
    ));
    assert_eq!(
        cluster.srun("clinician", PHI, &run).succeeds(),
        "MARKER\n/data/phi\n/home/clinician"
    );
    cluster.admin("test ! -e ~clinician/new");
    cluster.assert_clean("secure1");
    assert_eq!(cluster.srun("clinician", "", &run).succeeds(), "/data/public\n/home/clinician");
}

#[test]
#[ignore = "make test-science"]
fn a_pytorch_loader_with_eight_workers_holds_4_gib_in_shared_memory() {
    let program = "
import shutil, torch
class Scans(torch.utils.data.Dataset):
    def __len__(self): return 64
    def __getitem__(self, index): return torch.full((16 << 20,), float(index))
batches = list(torch.utils.data.DataLoader(Scans(), num_workers=8))
print(int(sum(batch[0, -1] for batch in batches)), shutil.disk_usage('/dev/shm').used >> 30)";
    let script = with_environment(&format!("python -W ignore -c {}", quote(program)));
    assert_eq!(Cluster::start().batch("", &script), "2016 4");
}

#[test]
#[ignore = "make test-science"]
fn pip() {
    let (cluster, recipe) = prepared("pip", &[]);
    download(&cluster, &recipe.commands[0]);
    let shown = typed(&cluster, &recipe.commands[1]);
    assert!(shown.lines().last().unwrap().starts_with("/home/clinician/.sguard/"), "{shown}");
    cluster
        .user("clinician", &with_environment("python -c 'import pydicom'"))
        .fails_with(&["No module"]);
}

#[test]
#[ignore = "make test-science"]
fn conda() {
    let (cluster, recipe) = prepared("conda", &[]);
    download(&cluster, &recipe.commands[0]);
    let shown = typed(&cluster, &recipe.commands[1]);
    assert!(shown.lines().last().unwrap().starts_with("pigz 2."), "{shown}");
    // An environment from the login host works too.
    typed(
        &cluster,
        "CONDA_PKGS_DIRS=~/.conda/pkgs conda create -y --offline -n home --override-channels -c conda-forge pigz",
    );
    let shown = typed(&cluster, &format!("srun {PHI} conda run --name home pigz --version"));
    assert!(shown.starts_with("pigz 2."), "{shown}");
    let mamba = "micromamba create --quiet --yes --offline --name small; micromamba run --name small printenv CONDA_PREFIX";
    let prefix = typed(&cluster, &format!("sguard shell -- bash -ec {}", quote(mamba)));
    assert_eq!(prefix, "/home/clinician/.sguard/conda_envs_dirs/small");
}

#[test]
#[ignore = "make test-science"]
fn hugging_face() {
    let (cluster, recipe) = prepared("Hugging Face", &[]);
    download(&cluster, &recipe.commands[0]);
    assert!(typed(&cluster, &recipe.commands[1]).ends_with("/model.safetensors"));
    assert_nothing_blocked(&cluster);
}

#[test]
#[ignore = "make test-science"]
fn snakemake() {
    let (cluster, recipe) = prepared("Snakemake", &["--accounting"]);
    assert_eq!(typed(&cluster, &recipe.commands[0]).lines().last(), Some("3"));
    assert!(
        cluster
            .admin("sacct --allusers --allocations --noheader --format=NodeList")
            .contains("secure1")
    );
    assert_nothing_blocked(&cluster);
}

#[test]
#[ignore = "make test-science"]
fn snakemake_from_a_batch_job() {
    let (cluster, recipe) = prepared("Snakemake", &["--accounting"]);
    let script = format!("set -e; {}", recipe.commands[0].replace("sguard shell -- ", ""));
    let driver = format!("sbatch {PHI} --wrap={}", quote(&script));
    assert_eq!(submitted(&cluster, &driver).lines().last(), Some("3"));
}

#[test]
#[ignore = "make test-science"]
fn dask_jobqueue() {
    let (cluster, recipe) = prepared("dask-jobqueue", &["--accounting"]);
    assert_eq!(typed(&cluster, &recipe.commands[0]), "[2, 1]");
    assert_nothing_blocked(&cluster);
}

#[test]
#[ignore = "make test-science"]
fn parsl() {
    let (cluster, recipe) = prepared("Parsl", &["--accounting"]);
    assert_eq!(typed(&cluster, &recipe.commands[0]), "[2, 1]");
    assert_nothing_blocked(&cluster);
}

#[test]
#[ignore = "make test-science"]
fn ray() {
    let (cluster, recipe) = prepared("Ray", &[]);
    let output = submitted(&cluster, &recipe.commands[0]);
    assert!(output.contains("[('secure1', 2), ('secure2', 2)]"), "{output}");
    assert_nothing_blocked(&cluster);
}

#[test]
#[ignore = "make test-science"]
fn torchrun() {
    let (cluster, recipe) = prepared("torchrun", &[]);
    let output = submitted(&cluster, &recipe.commands[0]);
    assert!(
        [0, 1].iter().all(|rank| output.contains(&format!("rank {rank} has 6 rows"))),
        "{output}"
    );
    assert_nothing_blocked(&cluster);
}

#[test]
#[ignore = "make test-science"]
fn jupyterlab() {
    let (cluster, recipe) = prepared("JupyterLab", &[]);
    let fetch = "curl -o /dev/null localhost:8888/api; token=$(script -qec 'sguard logs 1' /dev/null | grep -om1 'token=[0-9a-f]*' | head -1)
        curl localhost:8888/lab?$token";
    assert!(through_tunnel(&cluster, &recipe, 8888, fetch).contains("<title>JupyterLab"));
}

#[test]
#[ignore = "make test-science"]
fn jupyter_has_the_settings_of_the_real_home_and_keeps_changes_to_them() {
    let cluster = Cluster::with_shell_node(&[], "");
    let settings = "lab/user-settings/@jupyterlab/apputils-extension";
    typed(
        &cluster,
        &format!(
            r#"mkdir -p .jupyter/{settings} .ipython/profile_default/startup
            echo '{{"theme": "JupyterLab Dark"}}' >.jupyter/{settings}/themes.jupyterlab-settings
            echo 'c.ServerApp.port = 8765; c.IdentityProvider.token = "t"' >.jupyter/jupyter_server_config.py
            echo 'answer = 42' >.ipython/profile_default/startup/own.py"#
        ),
    );
    let session = |then: &str| {
        let script = format!(
            r#"jupyter lab &>/dev/null &
            theme() {{ curl -fs --retry 60 --retry-delay 1 --retry-all-errors "$@" \
                'localhost:8765/lab/api/settings/@jupyterlab/apputils-extension:themes?token=t'; }}
            theme | python -c 'import json, sys; print(json.load(sys.stdin)["settings"]["theme"])'; {then}"#
        );
        typed(&cluster, &format!("sguard shell -- bash -ec {}", quote(&script)))
    };
    let change = r#"theme -X PUT -d '{"raw": "{\"theme\": \"JupyterLab Light\"}"}'"#;
    assert_eq!(session(change), "JupyterLab Dark");
    assert_eq!(
        session("ipython --colors=nocolor -c 'print(answer)' | tail -c 3"),
        "JupyterLab Light\n42"
    );
}

#[test]
#[ignore = "make test-science"]
fn tensorboard() {
    let (cluster, recipe) = prepared("TensorBoard", &[]);
    let write = "from torch.utils.tensorboard import *; w = SummaryWriter('runs/first'); w.add_scalar('loss', 0.5); w.close()";
    typed(&cluster, &format!("sguard shell -- python -c {}", quote(write)));
    let fetch = "until curl localhost:6006/data/runs | grep first; do sleep 0.2; done";
    assert_eq!(through_tunnel(&cluster, &recipe, 6006, fetch), r#"["first"]"#);
}
