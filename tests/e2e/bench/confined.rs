//! A confined job, beside the same job on a cluster without sguard.

use sguard_e2e::{Cluster, PHI, quote};

use crate::measure::{quantile, report};

const PLAIN: &str = "--partition=secure --exclusive";

/// The medians of what `turn` gives for each side, which take turns in an order that rotates.
fn medians<S, const N: usize>(
    sides: &[S; N],
    rounds: usize,
    turn: impl Fn(&S) -> Vec<f64>,
) -> [f64; N] {
    let mut values = [(); N].map(|()| Vec::new());
    for side in (0..rounds).flat_map(|round| (0..N).map(move |place| (place + round) % N)) {
        values[side].extend(turn(&sides[side]));
    }
    values.map(|values| quantile(&values, 0.5))
}

fn numbers(output: &str) -> Vec<f64> {
    output.lines().map(|line| line.parse().unwrap()).collect()
}

/// Each line holds two times in seconds.
fn milliseconds(output: &str) -> Vec<f64> {
    let apart = |line: &str| {
        let (before, after) = line.split_once(' ').unwrap();
        1e3 * (after.parse::<f64>().unwrap() - before.parse::<f64>().unwrap())
    };
    output.lines().map(apart).collect()
}

fn delay(what: &str, [plain, confined]: [f64; 2], most: f64) -> bool {
    let detail =
        format!("medians {confined:.1} ms and {plain:.1} ms: {:.2} times", confined / plain);
    let more = confined - plain;
    report(what, &format!("{more:+.1} ms"), &format!("<= {most} ms"), more <= most, &detail)
}

fn wait_until_idle(cluster: &Cluster) {
    cluster.until("test \"$(sinfo --noheader --format=%t)\" = idle");
}

pub fn start() -> bool {
    let sides = [(Cluster::without_sguard(), PLAIN), (Cluster::start(), PHI)];
    let by_srun = medians(&sides, 21, |(cluster, options)| {
        wait_until_idle(cluster);
        let script = format!("srun {options} bash -c \"echo $EPOCHREALTIME \\$EPOCHREALTIME\"");
        milliseconds(&cluster.user("clinician", &script).succeeds())
    });
    // Slurm places batch jobs once a second, which would drown the rest. That wait is left out.
    let by_sbatch = medians(&sides, 15, |(cluster, options)| {
        wait_until_idle(cluster);
        let script = format!(
            "cd /data/phi; rm -f times; mkfifo times; printf '#!/bin/bash\\necho $EPOCHREALTIME >times' >job
             before=$EPOCHREALTIME; sbatch --quiet {options} job; echo $before $EPOCHREALTIME; cat times"
        );
        let times = cluster.user("clinician", &script).succeeds();
        let placed = cluster.admin(
            "date +%s.%N -d $(grep 'Allocate JobId' /var/log/slurm/slurmctld.log | tail -n 1 | cut -c 2-24)",
        );
        vec![milliseconds(&times.replace('\n', &format!("\n{placed} "))).iter().sum()]
    });
    delay("srun to first instruction, more", by_srun, 100.0)
        & delay("sbatch to first instruction, more", by_sbatch, 100.0)
}

fn with_jobs(options: &str) -> [(Cluster, u32); 2] {
    [(Cluster::without_sguard(), PLAIN), (Cluster::start(), PHI)].map(|(cluster, class)| {
        let job = cluster.allocate("clinician", &format!("{class} {options}"));
        (cluster, job)
    })
}

pub fn step() -> bool {
    let sides = with_jobs("");
    let steps = |job| {
        format!(
            "for _ in {{1..10}}; do srun --jobid={job} --overlap bash -c \"echo $EPOCHREALTIME \\$EPOCHREALTIME\"; done"
        )
    };
    let from_login = medians(&sides, 12, |(cluster, job)| {
        milliseconds(&cluster.user("clinician", &steps(*job)).succeeds())
    });
    let from_job = medians(&sides, 12, |(cluster, job)| {
        milliseconds(&cluster.step(*job, &steps(*job)).succeeds())
    });
    delay("a further step from the login host, more", from_login, 5.0)
        & delay("a further step from the job, more", from_job, 5.0)
}

/// Prints how often `work` runs in a second, five times.
const TIMER: &str = "
for _ in range(5):
    count, start = 0, time.perf_counter()
    while time.perf_counter() < start + 0.02:
        work(); count += 1
    print(count / (time.perf_counter() - start))";

const READ: &str = "buffer = bytearray(1 << 20)
def work():
    for name in range(16):
        with open(f'/data/phi/scans/{name}', 'rb', 0) as file: file.readinto(buffer)";

const LOOPBACK: &str = "server = socket.create_server(('127.0.0.1', 0))
sender, buffer = socket.create_connection(server.getsockname()), bytearray(1 << 16)
receiver = server.accept()[0]
def work():
    sender.sendall(buffer); receiver.recv_into(buffer, 0, socket.MSG_WAITALL)";

const STREAM: &str = "server = socket.create_server(('127.0.0.1', 0))
sender, buffer = socket.create_connection(server.getsockname()), bytearray(1 << 20)
receiver = server.accept()[0]
sender.setblocking(False)
def work():
    left = len(buffer)
    while left: left -= receiver.recv_into(buffer, sender.send(memoryview(buffer)[:left]), socket.MSG_WAITALL)";

const MPI: &str = "from mpi4py import MPI
buffer = bytearray(1 << 16)
for _ in range(15):
    start = MPI.Wtime()
    for _ in range(200): MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, [buffer, MPI.FLOAT])
    if MPI.COMM_WORLD.rank == 0: print(200 / (MPI.Wtime() - start))";

pub fn speed() -> bool {
    let sides = with_jobs("--nodes=2");
    for (cluster, _) in &sides {
        cluster.admin("mkdir /data/phi/scans; for n in {0..15}; do head -c 64K /dev/urandom >/data/phi/scans/$n; done");
    }
    let timed = |work| format!("import socket, time\n{work}{TIMER}");
    let figures = [
        ("reading a store", "-N1 -n1", timed(READ), 40, 0.98),
        ("loopback, a stream", "-N1 -n1", timed(STREAM), 60, 0.98),
        ("loopback, 64 KiB at a time", "-N1 -n1", timed(LOOPBACK), 40, 0.98),
        ("MPI across two nodes", "-N2 -n2 --mpi=pmix", MPI.into(), 20, 0.97),
    ];
    let met = figures.map(|(what, options, program, rounds, least)| {
        let [plain, confined] = medians(&sides, rounds, |(cluster, job)| {
            let script = format!("exec /usr/bin/python3 -c {}", quote(&program));
            numbers(
                &cluster.srun("clinician", &format!("--jobid={job} {options}"), &script).succeeds(),
            )
        });
        let (ratio, detail) =
            (confined / plain, format!("medians {confined:.0} and {plain:.0} a second"));
        report(
            &format!("{what} / without sguard"),
            &format!("{ratio:.3}"),
            &format!(">= {least}"),
            ratio >= least,
            &detail,
        )
    });
    !met.contains(&false)
}

/// A quarter each of the stores is written in place, mounted from a source, read, and hidden.
fn with_stores(count: usize) -> Cluster {
    let store = |n: usize| {
        let source = if n % 4 == 1 { format!("source = \"/vault/{n}\"") } else { String::new() };
        let class = ["phi", "phi", "public", "finance"][n % 4];
        format!("[store.s{n}]\npath = \"/data/{n}\"\nclass = \"{class}\"\n{source}\n")
    };
    let finance = "[class.finance]\nsensitive = true\npartitions = [\"secure\"]\n".to_owned();
    let cluster = Cluster::with_phi("", &(finance + &String::from_iter((2..count).map(store))));
    cluster.admin(&format!("mkdir -m 700 /vault; mkdir /{{data,vault}}/{{0..{count}}}; cp /usr/local/sbin/{{sguard,real}}-prolog"));
    let timed = "#!/bin/bash\nbefore=$EPOCHREALTIME\n/usr/local/sbin/real-prolog && echo $before $EPOCHREALTIME >/data/times";
    cluster.write("/usr/local/sbin/sguard-prolog", timed);
    cluster
}

pub fn stores() -> bool {
    let [few, hundred, thousand] = medians(&[2, 100, 1000].map(with_stores), 15, |cluster| {
        wait_until_idle(cluster);
        cluster.srun("clinician", PHI, "true").succeeds();
        milliseconds(&cluster.admin("cat /data/times"))
    });
    let (ratio, each) = (thousand / hundred, 1e3 * (thousand - hundred) / 900.0);
    let detail = format!(
        "medians {thousand:.0} ms and {hundred:.0} ms; {few:.0} ms with 2; {each:.0} us a store"
    );
    report(
        "prolog's time, 1,000 stores / 100",
        &format!("{ratio:.2}"),
        "<= 10",
        ratio <= 10.0,
        &detail,
    )
}
