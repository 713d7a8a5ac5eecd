//! A class's `images`. Those tests whose names begin with `signed` need cosign.

use serde_json::json;
use sguard_e2e::{Cluster, Outcome, PHI, REGISTRY, with_images};

const FOLDER: &str = "folders = [\"/srv/images\"]";
const KEYS: &str = "keys = [\"/etc/slurm/old.pub\", \"/etc/slurm/site.pub\"]";
const UNSIGNED: &str = "no listed key is found to have signed the image";

fn with_keys(sources: &str) -> Cluster {
    let cluster = Cluster::with_policy(&with_images(&format!("{sources}\n{KEYS}")));
    for name in ["old", "site", "stranger"] {
        cluster.cosign(&format!("generate-key-pair --output-key-prefix {name}"));
    }
    cluster.add_pyxis();
    cluster
}

fn step(cluster: &Cluster, job: u32, options: &str) -> Outcome {
    cluster.user("clinician", &format!("srun --quiet --jobid={job} --overlap {options}"))
}

#[track_caller]
fn assert_refused(outcome: Outcome, cause: &str) {
    assert_eq!(outcome.stdout, "", "{outcome:#?}");
    outcome.fails_with(&["runs only approved images", cause]);
}

#[test]
fn names_are_judged_again_for_each_step() {
    let cluster = Cluster::with_policy(&with_images(&format!(
        "registries = [\"images.example.org/ok\"]\n{FOLDER}"
    )));
    cluster.add_pyxis();
    cluster.write("/srv/images/a.sqsh", "an image");
    let digest = format!("sha256:{}", "ab".repeat(32));
    let job = cluster.allocate("clinician", &format!("{PHI} -w secure1"));
    for (option, cause) in [
        ("--container-image=images.example.org#ok/janedoe:1".into(), "not pinned by its digest"),
        (
            format!("--container-image=images.example.org/okay/janedoe@{digest}"),
            "not from one of its registries",
        ),
        ("--container-image=/data/phi/janedoe.sqsh".into(), "not in one of its folders"),
        (
            "--container-image=/srv/images/a.sqsh --container-name=mine".into(),
            "can stand for any image",
        ),
    ] {
        assert_refused(
            cluster.user("clinician", &format!("sbatch {PHI} -o /dev/null {option} --wrap=true")),
            cause,
        );
        assert_refused(step(&cluster, job, &format!("{option} true")), cause);
        let free = cluster.user("clinician", &format!("srun {option} true")).succeeds();
        assert!(free.starts_with("pyxis starts"), "{free}");
    }
    let variable = "PYXIS_CONTAINER_IMAGE=janedoe";
    assert_refused(
        cluster.user("clinician", &format!("{variable} sbatch {PHI} -o /dev/null --wrap=true")),
        "registries",
    );
    assert_refused(
        cluster.user("clinician", &format!("{variable} srun --jobid={job} true")),
        "registries",
    );
    assert_refused(
        cluster.user(
            "clinician",
            &format!("sbatch {PHI} -o /dev/null --container=/tmp/b --wrap=true"),
        ),
        "folders",
    );

    let pinned = format!("images.example.org#ok/janedoe@{digest}");
    for options in ["", "--export=NONE"] {
        let ran = step(&cluster, job, &format!("{options} --container-image={pinned} /bin/true"));
        assert_eq!(ran.succeeds(), format!("pyxis starts {pinned}"));
    }
    let nested = cluster.batch("-w secure2 --container-image=/srv/images/a.sqsh", "srun true");
    assert_eq!(nested.matches("pyxis starts /srv/images/a.sqsh").count(), 2, "{nested}");
    let sum = cluster.admin("sha256sum </srv/images/a.sqsh | cut -c-64");
    cluster.record("image", &format!("runs /srv/images/a.sqsh sha256:{sum}"));
    assert_eq!(
        cluster.record("image", &format!("runs images.example.org/ok {digest}"))["sguard.job"],
        job
    );
    assert!(!cluster.admin("cat /var/log/sguard/*/*").contains("janedoe"));
}

#[test]
fn names_are_judged_by_the_stamp_on_a_node_with_another_policy() {
    let cluster = Cluster::with_policy(&with_images(&format!(
        "registries = [\"images.example.org/ok\"]\n{FOLDER}"
    )));
    cluster.add_pyxis();
    // A node with an older policy goes by the job's stamp, and observe mode only records.
    let queued = cluster.submit(
        "clinician",
        &format!("{PHI} --hold -D /data/phi --wrap='srun --container-image=a true'"),
    );
    cluster.edit_policy("sed -i 's/^\\[class.phi.images/[class.public.images/; /^\\[class.public\\]/a mode = \"observe\"' sguard.toml");
    assert_eq!(cluster.rerun("clinician", queued), "FAILED");
    assert!(cluster.output(queued).contains("runs only approved images"));
    assert_eq!(
        cluster.user("student", "srun --container-image=a true").succeeds(),
        "pyxis starts a"
    );
    assert_eq!(
        cluster.record("image", "would be refused")["sguard.rules"],
        json!(["class.public.images"])
    );
}

#[test]
fn a_file_that_anybody_but_root_could_swap_is_refused() {
    let more =
        "[store.kept]\npath = \"/srv/images/kept\"\nsource = \"/vault/kept\"\nclass = \"phi\"\n";
    let cluster = Cluster::with_policy(&(with_images(FOLDER) + more));
    cluster.add_pyxis();
    cluster.admin(
        "mkdir -p /vault/kept /srv/images/{kept,open}; chmod 777 /vault/kept; cd /srv/images
         touch good theirs writable open/in /vault/kept/a /srv/outside; chown clinician theirs; chmod 666 writable
         chmod 777 open; ln -s good latest; ln -s /srv/outside out; ln -s /srv/images/good /data/public/hop; ln -s /data/public/hop hop",
    );
    let job = cluster.allocate("clinician", PHI);
    let run =
        |name: &str| step(&cluster, job, &format!("--container-image=/srv/images/{name} true"));
    assert_eq!(run("latest").succeeds(), "pyxis starts /srv/images/latest");
    for name in ["theirs", "writable", "open/in", "hop"] {
        assert_refused(run(name), "others than root could change the image");
    }
    assert_refused(run("out"), "not in one of its folders");
    assert_refused(run("../outside"), "not in one of its folders");
    assert_refused(run("kept"), "a bundle goes with --container");
    assert_refused(run("missing"), "cannot be read");
    cluster.admin("touch /srv/images/kept/a");
    assert_refused(run("kept/a"), "would find something else under the image's name");
    cluster.record("image", "refused: the job would find something else");
}

#[test]
fn signed_files_and_bundles_run_until_they_are_changed() {
    let cluster = with_keys(FOLDER);
    for (name, key) in [("good", "site"), ("foreign", "stranger")] {
        let image = format!("/srv/images/{name}.sqsh");
        cluster.write(&image, name);
        cluster.sign_file(key, &image, &image);
    }
    cluster.write("/srv/images/bare.sqsh", "bare");
    ["/srv/images/b", "/data/public/own"].iter().for_each(|dir| cluster.add_bundle(dir));
    cluster.admin("sguard image listing /srv/images/b >/run/listing");
    cluster.sign_file("site", "/srv/images/b", "/run/listing");

    let job = cluster.allocate("clinician", &format!("{PHI} -w secure1"));
    let file = |name: &str| {
        step(&cluster, job, &format!("--container-image=/srv/images/{name}.sqsh true"))
    };
    let bundle = |dir: &str| step(&cluster, job, &format!("--container={dir} /bin/cat /name"));
    assert_eq!(file("good").succeeds(), "pyxis starts /srv/images/good.sqsh");
    assert_refused(file("foreign"), UNSIGNED);
    assert_refused(file("bare"), "bare.sqsh.sigstore.json");
    assert_eq!(bundle("/srv/images/b").succeeds(), "/srv/images/b");
    assert_refused(bundle("/data/public/own"), "not in one of its folders");
    let in_own = format!(
        "salloc -Q {PHI} -w secure2 srun --interactive --container=/data/public/own /bin/cat /name"
    );
    assert_refused(cluster.user("clinician", &in_own), "not in one of its folders");
    let free = cluster.user("student", "srun --container=/srv/images/b /bin/cat /name");
    assert_eq!(free.succeeds(), "/srv/images/b");
    assert!(cluster.admin(&format!("sguard image check {PHI} /srv/images/b")).contains("site.pub"));

    // Each keeps its size and its time, and has just passed.
    cluster.admin("cd /srv/images; for it in good.sqsh b/rootfs/name; do
        touch -r $it /run/then; printf X | dd of=$it conv=notrunc status=none; touch -r /run/then $it; done");
    assert_refused(file("good"), UNSIGNED);
    assert_refused(bundle("/srv/images/b"), UNSIGNED);
    let batch = cluster.submit(
        "clinician",
        &format!("{PHI} -D /data/phi --container=/srv/images/b --wrap='echo ran'"),
    );
    assert_eq!(cluster.finish(batch), "FAILED");
    assert_eq!(cluster.record("image", "step batch refused: no listed key")["sguard.job"], batch);

    let (report, page) = cluster.report();
    let listed = cluster.admin("sha256sum </run/listing | cut -c-64");
    let first = &report["trust"]["images"][0];
    assert_eq!(
        [&first["image"], &first["digest"], &first["key"]],
        ["/srv/images/b", &format!("sha256:{listed}"), "/etc/slurm/site.pub"]
    );
    assert_eq!(
        [&report["refusals"][0]["rule"], &report["refusals"][0]["refused"]],
        [&json!("class.phi.images"), &json!(7)]
    );
    assert!(page.contains(&listed), "{page}");
}

#[test]
fn signed_images_of_a_registry_run_and_a_key_that_is_replaced_counts_at_once() {
    let cluster = with_keys(&format!("registries = [\"{REGISTRY}/ok\"]"));
    cluster.start_registry();
    let good = cluster.push_image("ok/a", "good", Some("site"));
    let changed = cluster.push_image("ok/a", "changed", None);
    let foreign = cluster.push_image("ok/b", "foreign", Some("stranger"));
    let job = cluster.allocate("clinician", &format!("{PHI} -N2 -n4"));
    let run =
        |image: &str| step(&cluster, job, &format!("--ntasks=4 --container-image={image} true"));

    assert_eq!(run(&good).succeeds().matches(&good).count(), 4);
    assert_refused(run(&format!("{REGISTRY}/ok/a:latest")), "not pinned");
    assert_refused(run(&changed), UNSIGNED);
    assert_refused(run(&foreign), UNSIGNED);
    cluster.until("test $(sguard audit show --event image | grep -c ' runs .*/ok/a sha256:') = 2");

    cluster.admin("cp /etc/slurm/{stranger,site}.pub");
    assert_refused(run(&good), UNSIGNED);
    run(&foreign).succeeds();
    cluster.admin("chmod 666 /etc/slurm/site.pub; rm /etc/slurm/old.pub");
    assert_refused(run(&foreign), "signature cannot be checked");
    cluster
        .on("secure1", "sguard doctor --only images")
        .fails_with(&["site.pub can be written by others"]);
}
