//! Programs that are too large to fetch for every test run, unedited, in a confined job.

use sguard_e2e::{Cluster, PHI, quote};

fn with_environment(script: &str) -> String {
    let prefix = std::env::var("SGUARD_TEST_SCIENCE").expect("run `make test-science`");
    format!("export PATH={prefix}/bin:$PATH; {script}")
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
    assert_eq!(cluster.srun("clinician", PHI, &run).succeeds(), "MARKER\n/data/phi");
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
fn conda_makes_an_environment_and_hugging_face_finds_what_was_fetched_before() {
    let cluster = Cluster::start();
    let fetched = "cd; repo=.cache/huggingface/hub/models--lab--model; commit=$(printf %040d 1)
        mkdir -p $repo/{refs,snapshots/$commit}; printf $commit >$repo/refs/main; echo weights >$repo/snapshots/$commit/model.bin";
    cluster.user("clinician", fetched).succeeds();
    let load = "from huggingface_hub import *; print(open(hf_hub_download('lab/model', 'model.bin', local_files_only=True)).read(), end='')";
    let script = format!(
        "python -c {}; touch $HF_HOME/hub/writable
         conda create --quiet --yes --offline --prefix $CONDA_ENVS_DIRS/study >/dev/null; conda run --prefix $CONDA_ENVS_DIRS/study printenv CONDA_PREFIX | grep -c $SGUARD_SCRATCH",
        quote(load)
    );
    assert_eq!(cluster.srun("clinician", PHI, &with_environment(&script)).succeeds(), "weights\n1");
}
