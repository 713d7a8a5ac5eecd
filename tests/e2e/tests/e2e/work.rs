//! Real programs, unedited, in a confined job.

use sguard_e2e::{Cluster, PHI, quote};

/// Debian's, which has the packages that the tests install.
const PYTHON: &str = "/usr/bin/python3";

#[test]
fn mpi_runs_across_two_nodes_by_srun_and_by_mpirun() {
    let cluster = Cluster::start();
    cluster.write(
        "/data/public/ranks.py",
        r#"
import ctypes, os
from mpi4py import MPI
world = MPI.COMM_WORLD
# Large enough to go by shared memory within a node, and by TCP between the two.
blocks = world.allgather(bytes([world.rank]) * (1 << 20))
node = world.Split_type(MPI.COMM_TYPE_SHARED)
libc, own, got = ctypes.CDLL(None), ctypes.c_long(world.rank), ctypes.c_long(-1)
libc.prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)  # As MPI libraries do where Yama is on.
pid, address, rank = node.allgather((os.getpid(), ctypes.addressof(own), world.rank))[node.rank - 1]
span = ctypes.c_size_t * 2
libc.process_vm_readv(pid, span(ctypes.addressof(got), 8), ctypes.c_ulong(1), span(address, 8), ctypes.c_ulong(1), ctypes.c_ulong(0))
rows = world.gather((MPI.Get_processor_name(), got.value == rank))
if world.rank == 0:
    print("result", sum(block[-1] for block in blocks), sorted(set(rows)))
"#,
    );
    let program = format!("{PYTHON} /data/public/ranks.py");
    let mut launchers = vec!["mpirun --bind-to none", "srun --mpi=pmix"];
    if sguard_e2e::release().is_some() && !cluster.admin("srun --mpi=list 2>&1").contains("pmix") {
        eprintln!("skipped {}: Debian builds this Slurm without it", launchers.pop().unwrap());
    }
    let runs =
        String::from_iter(launchers.iter().map(|launcher| format!("{launcher} {program}\n")));
    let script = format!("export OMPI_MCA_mpi_yield_when_idle=1\n{runs}");
    let output = cluster.batch("--nodes=2 --ntasks-per-node=2", &script);
    let results = Vec::from_iter(output.lines().filter(|line| line.starts_with("result")));
    assert_eq!(
        results,
        vec!["result 6 [('secure1', True), ('secure2', True)]"; launchers.len()],
        "{output}"
    );
}

#[test]
fn python_workers_share_memory() {
    let program = r#"
import multiprocessing, os
from multiprocessing import shared_memory
SIZE = 32 << 20
def fill(task):
    memory = shared_memory.SharedMemory(task[0])
    memory.buf[task[1] * SIZE:(task[1] + 1) * SIZE] = bytes([task[1]]) * SIZE
if __name__ == "__main__":
    memory = shared_memory.SharedMemory(create=True, size=8 * SIZE)
    with multiprocessing.get_context("forkserver").Pool(8) as pool:
        pool.map(fill, [(memory.name, worker) for worker in range(8)])
    print(sum(memory.buf[::SIZE]), memory.name in os.listdir("/dev/shm"))
    memory.unlink()
"#;
    let cluster = Cluster::start();
    cluster.write("/data/public/workers.py", program);
    assert_eq!(cluster.batch("", &format!("{PYTHON} /data/public/workers.py")), "28 True");
}

#[test]
fn pip_installs_last_and_earlier_packages_stay_in_view() {
    let cluster = Cluster::start();
    cluster.admin(&format!(
        r#"cd /data/public; for name in earlier later; do
            mkdir $name-1.dist-info; echo 'def main(): print(__name__)' >$name.py
            printf 'Metadata-Version: 2.1\nName: %s\nVersion: 1\n' $name >$name-1.dist-info/METADATA
            printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >$name-1.dist-info/WHEEL
            printf '[console_scripts]\n%s = %s:main\n' $name $name >$name-1.dist-info/entry_points.txt
            touch $name-1.dist-info/RECORD; {PYTHON} -m zipfile -c $name-1-py3-none-any.whl $name.py $name-1.dist-info
        done"#
    ));
    let install = format!(
        "{PYTHON} -m pip install --quiet --no-warn-script-location --break-system-packages --no-index --find-links /data/public"
    );
    cluster.user("clinician", &format!("{install} earlier")).succeeds();
    let script = format!(
        "{install} later; later; srun --nodes=2 {PYTHON} -c 'import earlier; earlier.main()'"
    );
    assert_eq!(cluster.batch("--nodes=2", &script), "later\nearlier\nearlier");
    assert_eq!(cluster.srun("clinician", PHI, "later").succeeds(), "later");
    assert_eq!(cluster.admin("ls ~clinician/.local/bin"), "earlier");
}

#[test]
fn cache_variables_are_moved_to_the_lasting_home_unless_they_name_a_store() {
    let cluster = Cluster::start();
    let own =
        "XDG_CACHE_HOME=/data/phi/cache TMPDIR=/data/public TRITON_CACHE_DIR=/data/public/triton";
    let shown = "echo $XDG_CACHE_HOME ${HF_HOME-unset} $TMPDIR ${TRITON_CACHE_DIR%/.sguard/*}";
    let kept = cluster.user("clinician", &format!("{own} srun {PHI} bash -c {}", quote(shown)));
    assert_eq!(kept.succeeds(), "/data/phi/cache unset /tmp /home/clinician");
    let in_script = "mkdir -p /data/phi/models; export HF_HOME=/data/phi/models; srun --overlap printenv HF_HOME HF_HUB_CACHE || true";
    assert_eq!(cluster.srun("clinician", PHI, in_script).stdout, "/data/phi/models");
}

#[test]
fn jupyter_serves_the_login_host_and_runs_a_kernel() {
    let cluster = Cluster::with_phi("ingress = [\"10.88.0.2:8888\"]", "");
    let server = format!("{PYTHON} -m jupyter_server --ip=0.0.0.0 --port=8888 --ServerApp.token=t");
    let submit = format!(
        "XDG_RUNTIME_DIR=/run/user/$(id -u) sbatch {PHI} -w secure1 -D /data/phi --wrap='{server}'"
    );
    cluster.user("clinician", &submit).succeeds();
    cluster.until("grep 'is running at' /vault/trial/slurm-1.out || ! squeue -h | grep .");
    let call = |host: &str, method: &str, path: &str, body: &str| {
        let request =
            format!("Request('http://secure1:8888/api/{path}?token=t', {body}, method='{method}')");
        let program = format!(
            "from urllib.request import *; print(build_opener(ProxyHandler({{}})).open({request}, timeout={}).status)",
            if host == "login" { 60 } else { 2 }
        );
        cluster.on(host, &format!("{PYTHON} -c {}", quote(&program)))
    };
    let notebook = r#"b'{"type": "notebook"}'"#;
    assert_eq!(
        call("login", "POST", "contents", notebook).succeeds(),
        "201",
        "{}",
        cluster.output(1)
    );
    assert_eq!(call("login", "POST", "kernels", "b''").succeeds(), "201");
    call("open1", "GET", "contents", "None").fails_with(&["Connection refused"]);

    let cell = "from jupyter_client import *; client = BlockingKernelClient(connection_file=find_connection_file()); \
                client.load_connection_file(); client.start_channels(); client.wait_for_ready(60); \
                client.execute_interactive('print(6 * 7)', timeout=60)";
    assert_eq!(cluster.step(1, &format!("{PYTHON} -c {}", quote(cell))).succeeds(), "42");
    cluster
        .step(1, "test -s $IPYTHONDIR/profile_default/history.sqlite -a -w $XDG_RUNTIME_DIR")
        .succeeds();
    assert_eq!(
        cluster.admin("ls /vault/trial/*.ipynb; ls -A ~clinician"),
        "/vault/trial/Untitled.ipynb"
    );
    cluster.on("secure1", "test ! -e /run/user").succeeds();
}

#[test]
fn a_container_runs_and_its_binds_widen_nothing() {
    let cluster = Cluster::start();
    cluster.admin("echo MARKER >/vault/trial/record");
    let inside = "id -u; cat /mnt/phi/record; for dir in /mnt/{phi,public,finance}; do touch $dir/new && echo $dir; done; true";
    let bwrap = format!(
        "bwrap --unshare-all --uid 0 --cap-add ALL --bind / / --proc /proc --dev /dev --bind /data /mnt --chdir / bash -c {}",
        quote(&format!("umount --lazy /mnt/phi; mount -o remount,bind,rw /mnt; {inside}"))
    );
    assert_eq!(cluster.srun("clinician", PHI, &bwrap).succeeds(), "0\nMARKER\n/mnt/phi");
    assert_eq!(cluster.srun("clinician", "", &bwrap).succeeds(), "0\n/mnt/public\n/mnt/finance");
}
