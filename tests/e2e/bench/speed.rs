//! How fast work runs inside a confined job, beside the same job on a cluster without sguard.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use sguard_e2e::{Cluster, quote, terminal};

use crate::baselines::with_empty_filters;
use crate::confined::{PLAIN, with_jobs};
use crate::measure::{medians, report};

/// Two processes that run the same program differ by a few percent for as long as they live.
const PROCESSES: usize = 90;
const TURNS: usize = 20;
const LEAST: f64 = 0.98;

/// For each line that it reads, prints how often `work` runs in a second.
const TIMER: &str = "
os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[-1 - rank]})
for _ in sys.stdin:
    work(); start = time.perf_counter()
    for _ in range(times): work()
    if rank == 0: print(times / (time.perf_counter() - start), flush=True)";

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
buffer, rank = bytearray(1 << 16), MPI.COMM_WORLD.rank
def work():
    MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, [buffer, MPI.FLOAT])";

/// A step that takes a turn of a few milliseconds whenever it is asked to.
struct Worker(Child, std::cell::RefCell<BufReader<File>>);

impl Worker {
    fn start(cluster: &Cluster, options: &str, program: &str) -> Self {
        let script = format!("exec srun --quiet {options} /usr/bin/python3 -c {}", quote(program));
        let mut command = cluster.user_command("clinician", &script);
        let (screen, device) = terminal();
        let child =
            command.stdin(Stdio::piped()).stdout(device).stderr(Stdio::null()).spawn().unwrap();
        let worker = Self(child, BufReader::new(screen).into());
        worker.turn();
        worker
    }

    fn turn(&self) -> Vec<f64> {
        let mut rate = String::new();
        writeln!(self.0.stdin.as_ref().unwrap()).unwrap();
        self.1.borrow_mut().read_line(&mut rate).unwrap();
        vec![rate.trim().parse().unwrap()]
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

pub fn in_a_job() -> bool {
    let ([plain, confined], filtered) = (with_jobs("--nodes=2"), with_empty_filters());
    let job = filtered.allocate("clinician", &format!("{PLAIN} --nodes=2"));
    let sides = [plain, (filtered, job), confined];
    for (cluster, _) in &sides {
        let fill = "mkdir scans; for n in {0..15}; do head -c 64K /dev/urandom >scans/$n; done";
        cluster.admin(&format!("cd {}; {fill}", cluster.store()));
    }
    let figures = [
        ("reading a store", "-N1 -n1", READ, 20),
        ("loopback, a stream", "-N1 -n1", STREAM, 20),
        ("loopback, 64 KiB at a time", "-N1 -n1", LOOPBACK, 300),
        ("MPI across two nodes", "-N2 -n2 --mpi=pmix", MPI, 40),
    ];
    let met = figures.map(|(what, options, work, times)| {
        let program =
            format!("import os, socket, sys, time\nrank, times = 0, {times}\n{work}{TIMER}");
        let ratios = [(); PROCESSES].map(|()| {
            let workers = sides.each_ref().map(|(cluster, job)| {
                Worker::start(cluster, &format!("--jobid={job} {options}"), &program)
            });
            let [plain, filtered, confined] = medians(&workers, TURNS, Worker::turn);
            [confined / plain, confined / filtered]
        });
        report_mean(&format!("{what} / without sguard"), ratios.map(|it| it[0]))
            & report_mean(&format!("{what} / empty filters"), ratios.map(|it| it[1]))
    });
    !met.contains(&false)
}

fn report_mean(what: &str, ratios: [f64; PROCESSES]) -> bool {
    let count = PROCESSES as f64;
    let mean = ratios.iter().sum::<f64>() / count;
    let squares: f64 = ratios.iter().map(|ratio| (ratio - mean).powi(2)).sum();
    let margin = 1.96 * (squares / (count - 1.0) / count).sqrt();
    let detail = format!("+-{margin:.3} (95%), over {PROCESSES} sets of processes");
    report(what, &format!("{mean:.3}"), &format!(">= {LEAST}"), mean >= LEAST, &detail)
}
