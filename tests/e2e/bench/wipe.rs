//! What scratch costs while a job runs and when it ends, on the machine's own disk.

use sguard_e2e::{Cluster, EXAMPLE_POLICY, quote};

use crate::disk;
use crate::measure::{medians, milliseconds, quantile, random, report, time_script};

const ROOT: &str = "/var/lib/sguard/scratch";

fn small_files(count: u32, bytes: u32) -> String {
    let program = format!(
        "import os\nfor n in range({count}):\n if n % 1000 == 0: os.mkdir(f'{{n // 1000}}')\n \
         with open(f'{{n // 1000}}/{{n}}', 'wb', 0) as file: file.write(b'x' * {bytes})"
    );
    format!("python3 -c {}", quote(&program))
}

fn timed(command: &str) -> String {
    format!("before=$EPOCHREALTIME; {command}; echo $before $EPOCHREALTIME")
}

fn timing_epilogs() -> Cluster {
    let cluster = Cluster::start();
    disk::mount(&cluster, "secure1", ROOT, 16);
    time_script(&cluster, "epilog");
    cluster
}

/// The milliseconds that the `usual` command takes over what `fill` leaves. With none, those of
/// sguard's whole epilog, with its two simulated GPUs and its firewall.
fn turn(cluster: &Cluster, fill: &str, usual: Option<&str>) -> Vec<f64> {
    cluster.assert_clean("secure1");
    cluster.on("secure1", &format!("sync -f {ROOT}")).succeeds();
    let Some(usual) = usual else {
        let script = format!("cd $SGUARD_SCRATCH; {fill}");
        cluster.srun("clinician", "--data-class=phi -w secure1", &script).succeeds();
        cluster.until_all_idle();
        return milliseconds(&cluster.admin("cat /data/epilog.times"));
    };
    let script = format!("cd {ROOT}; mkdir job; (cd job; {fill}); {}", timed(usual));
    milliseconds(&cluster.on("secure1", &script).succeeds())
}

fn hold(what: &str, fill: &str, least: f64) -> bool {
    let (cluster, sides) = (timing_epilogs(), [None, Some("rm -rf job")]);
    let [fresh, fresh_rm] = medians(&sides, 3, |&usual| turn(&cluster, fill, usual));
    let fill = format!("{fill}; sync -f .");
    let [own, rm] = medians(&sides, 5, |&usual| turn(&cluster, &fill, usual));
    let shred = "find job -type f -print0 | xargs -0 -P8 shred -n1; rm -rf job";
    let shred = turn(&cluster, &fill, Some(shred))[0];
    let detail = format!(
        "medians {own:.0} and {rm:.0} ms; shred {shred:.0} ms; not yet written back: {fresh:.0} and {fresh_rm:.0} ms"
    );
    let (what, ratio) = (format!("rm -rf / the epilog, {what}"), rm / own);
    report(&what, &format!("{ratio:.2}"), &format!(">= {least}"), ratio >= least, &detail)
}

pub fn small() -> bool {
    hold("100,000 files", &small_files(100_000, 4096), 3.0)
}

pub fn large() -> bool {
    hold("2 GiB", "dd if=/dev/zero of=large bs=1M count=2048 status=none", 1.0)
}

pub fn million() -> bool {
    let seconds = turn(&timing_epilogs(), &small_files(1_000_000, 0), None)[0] / 1e3;
    let detail = "Slurm's UnkillableStepTimeout";
    report(
        "the epilog, a million files",
        &format!("{seconds:.1} s"),
        "< 60 s",
        seconds < 60.0,
        detail,
    )
}

/// Puts the working directory under a key, as a site would by hand.
const BARE_FSCRYPT: &str = r#"import fcntl, os, struct
dir, key = os.open(".", 0), bytearray(struct.pack("I36xI36x", 2, 64) + os.urandom(64))
fcntl.ioctl(dir, 0xC0506617, key)
fcntl.ioctl(dir, 0x800C6613, bytes([2, 1, 4, 3, 0, 0, 0, 0]) + key[8:24])"#;

pub fn writes() -> bool {
    let cluster = Cluster::with_phi(
        "isolation = \"class\"\nscratch = \"overwrite\"",
        "[scratch]\nmethods = []",
    );
    disk::mount(&cluster, "secure1", ROOT, 16);
    let folders = format!(
        "cd {ROOT}; mkdir -m 700 bench; cd bench; mkdir -m 777 {{.,/vault/trial}}/{{bare,plain}}; (cd bare; python3 -c {})
         for name in bare plain; do mount --bind $name /vault/trial/$name; done",
        quote(BARE_FSCRYPT)
    );
    cluster.on("secure1", &folders).succeeds();
    cluster.reconfigure("sed -i s/CPUs=4/CPUs=8/ slurm.conf");
    let mut sides = Vec::new();
    for method in ["fscrypt", "fscrypt-image", "dm-crypt", "memory", "overwrite"] {
        if method == "dm-crypt" && cluster.on("secure1", "test -e /dev/mapper/control").status != 0
        {
            println!("SKIP writes to dm-crypt: this kernel has no device mapper");
            continue;
        }
        cluster
            .edit_policy(&format!("sed -i 's/^methods.*/methods = [\"{method}\"]/' sguard.toml"));
        sides.push((
            method,
            cluster.allocate("clinician", "--data-class=phi -w secure1"),
            "$SGUARD_SCRATCH",
        ));
    }
    sides
        .extend([("bare", sides[0].1, "/data/phi/bare"), ("plain", sides[0].1, "/data/phi/plain")]);
    let write = timed("dd if=/dev/zero of=file bs=1M count=128 conv=fsync status=none");
    let mut times = vec![Vec::new(); sides.len()];
    // In no fixed order, as the disk's speed depends on what it did last.
    let mut turns =
        Vec::from_iter((0..41).flat_map(|round| (0..sides.len()).map(move |it| (round, it))));
    turns.sort_by_key(|&turn| (turn.0, random(turn, 1 << 30)));
    for (_, side) in turns {
        let (_, job, dir) = sides[side];
        let script = format!("cd {dir}; {write}; rm file; sync -f .");
        times[side].extend(milliseconds(&cluster.step(job, &script).succeeds()));
    }
    let share = |side: usize, of: usize| {
        quantile(&Vec::from_iter(times[of].iter().zip(&times[side]).map(|(of, own)| of / own)), 0.5)
    };
    let (bare, plain) = (sides.len() - 2, sides.len() - 1);
    let each = (0..plain).map(|side| format!("{} {:.2}", sides[side].0, share(side, plain)));
    let speed = 128e3 / quantile(&times[plain], 0.5);
    let detail = format!("of plain disk ({speed:.0} MiB/s): {}", Vec::from_iter(each).join(", "));
    let ratio = share(0, bare);
    report(
        "writes to scratch / a bare fscrypt folder",
        &format!("{ratio:.3}"),
        ">= 0.95",
        ratio >= 0.95,
        &detail,
    )
}

pub fn ordinary_job() -> bool {
    let without_stores = EXAMPLE_POLICY.split("[store.").next().unwrap();
    let sides = [Cluster::start(), Cluster::with_policy(without_stores), Cluster::start()];
    for which in ["prolog", "epilog"] {
        sides.iter().for_each(|cluster| time_script(cluster, which));
        sides[2].admin(&format!("cp /bin/true /usr/local/sbin/real-{which}"));
    }
    let [covered, bare, nothing] = medians(&sides, 31, |cluster| {
        // Without a prolog the job is refused.
        let status = cluster.srun("student", "-w open1", "true").status;
        assert_eq!(status == 0, cluster.init != sides[2].init);
        cluster.until_all_idle();
        vec![milliseconds(&cluster.admin("cat /data/{pro,epi}log.times")).iter().sum()]
    });
    let detail = format!(
        "median, with a store to cover; {bare:.1} ms with none; {:.1} times two runs of `true`",
        covered / nothing
    );
    report(
        "prolog and epilog of an ordinary job",
        &format!("{covered:.1} ms"),
        "< 10 ms",
        covered < 10.0,
        &detail,
    )
}
