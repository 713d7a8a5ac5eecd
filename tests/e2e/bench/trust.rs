//! What a class's requirements of nodes and images add to a job's start, beside the same class without.

use sguard_e2e::{Cluster, PHI, REGISTRY, VERIFIER, with_images};

use crate::confined::{batch_start, delay};
use crate::measure::{medians, milliseconds};

const MOST_MILLISECONDS: f64 = 50.0;
const BUNDLE_FILES: u32 = 10_000;

pub fn nodes() -> bool {
    let all = r#"node_requires = ["secure-boot", "encrypted-swap", "encrypted-disks", "ecc", "approved-driver", "attested"]"#;
    let trusted = Cluster::with_phi(
        all,
        &format!("[posture]\ndrivers = [\"570.1.01\"]\n{VERIFIER}every_seconds = 20"),
    );
    ["secure1", "secure2"].iter().for_each(|node| trusted.inject(node, &["secure-boot"]));
    trusted.enroll_tpms();
    trusted.record("posture", "secure2 meets all");
    trusted.until_unfit("");
    let times = medians(&[Cluster::start(), trusted], 31, |cluster| batch_start(cluster, PHI));
    delay("start on a measured, attested node, more", times, MOST_MILLISECONDS)
}

/// The image is checked as a step begins, and the first turn is not counted.
pub fn images() -> bool {
    let rules = format!(
        "registries = [\"{REGISTRY}\"]\nfolders = [\"/srv/images\"]\nkeys = [\"/etc/slurm/site.pub\"]"
    );
    let sides = [Cluster::start(), Cluster::with_policy(&with_images(&rules))].map(|cluster| {
        cluster.add_pyxis();
        cluster.cosign("generate-key-pair --output-key-prefix site");
        cluster.admin("mkdir -p /srv/images; truncate -s 256M /srv/images/a");
        cluster.sign_file("site", "/srv/images/a", "/srv/images/a");
        cluster.start_registry();
        let pushed = cluster.push_image("ok/a", "an image", Some("site"));
        cluster.until_all_idle();
        let job = cluster.allocate("clinician", PHI);
        (cluster, job, pushed)
    });
    let time = |what: &str, option: &dyn Fn(&str) -> String| {
        let times = medians(&sides, 8, |(cluster, job, pushed)| {
            let step =
                format!("srun --jobid={job} --overlap {} /bin/true >/dev/null", option(pushed));
            let script = format!(
                "{step}; for _ in {{1..5}}; do before=$EPOCHREALTIME; {step}; echo $before $EPOCHREALTIME; done"
            );
            milliseconds(&cluster.user("clinician", &script).succeeds())
        });
        delay(what, times, MOST_MILLISECONDS)
    };
    let by_pyxis = time("a step, a checked file of 256 MiB, more", &|_| {
        "--container-image=/srv/images/a".into()
    }) & time("a step with a checked registry image, more", &|pushed| {
        format!("--container-image={pushed}")
    });

    for (cluster, ..) in &sides {
        cluster.add_bundle("/srv/images/b");
        cluster.admin(&format!(
            "cd /srv/images/b/rootfs; ln -s busybox bin/true; mkdir {{1..100}}; touch {{1..100}}/{{1..{}}}
             sguard image listing /srv/images/b >/run/listing",
            BUNDLE_FILES / 100
        ));
        cluster.sign_file("site", "/srv/images/b", "/run/listing");
    }
    by_pyxis
        & time("the same, a bundle of 10,000 files, more", &|_| "--container=/srv/images/b".into())
}
