//! Nodes with a TPM, and images with signatures.

use crate::{Cluster, EXAMPLE_POLICY, wait_for};

pub const VERIFIER: &str = "[attestation]\ncommand = [\"/usr/local/bin/sguard\", \"attest\"]\n";
/// `make test` puts it there.
const COSIGN: &str = "/opt/sguard-cosign/bin/cosign";
/// On the controller.
pub const REGISTRY: &str = "10.88.0.1:5000";

/// The example policy with these keys in the `images` of class `phi`.
pub fn with_images(keys: &str) -> String {
    format!(
        "{EXAMPLE_POLICY}[class.phi.images]\n{keys}\n[images]
         verify = [\"{COSIGN}\", \"verify\", \"--private-infrastructure\", \"--allow-http-registry\"]
         verify_blob = [\"{COSIGN}\", \"verify-blob\", \"--private-infrastructure\"]\n"
    )
}

impl Cluster {
    /// Waits until the controller finds just these nodes unfit, and its plugin knows.
    pub fn until_unfit(&self, nodes: &str) {
        let page = "curl --silent --noproxy '*' 127.0.0.1:9467/metrics";
        let unfit = format!("{page} | grep ^sguard_node_lacks | cut -d'\"' -f2 | sort -u | xargs");
        self.until(&format!("test \"$({unfit})\" = '{nodes}'"));
        for node in ["secure1", "secure2"] {
            let probe = format!("srun --test-only --data-class=phi --nodelist={node} true");
            let is_refused = || self.user("clinician", &probe).stderr.contains("does not meet");
            wait_for("the plugin to know", || (is_refused() == nodes.contains(node)).then_some(()));
        }
    }

    /// Waits until the job is held for want of fit nodes, and gives its AdminComment.
    pub fn waiting(&self, job: u32) -> String {
        self.until(&format!(
            "squeue -h -j {job} -O Reason:,admin_comment: | grep 'Held.*sguard: waiting'"
        ));
        self.job(job, "admin_comment")
    }

    pub fn enroll_tpms(&self) {
        ["secure1", "secure2"].iter().for_each(|node| self.inject(node, &["tpm"]));
        self.admin("sguard attest --enroll secure[1-2]");
    }

    pub fn add_pyxis(&self) {
        self.install_plugin("libpyxis_stand_in.so", "spank_pyxis.so");
        self.admin("echo required spank_pyxis.so >>/etc/slurm/plugstack.conf");
    }

    /// As root on the controller, in `/etc/slurm`.
    pub fn cosign(&self, arguments: &str) -> String {
        self.admin(&format!("cd /etc/slurm; COSIGN_PASSWORD= {COSIGN} {arguments}"))
    }

    /// `blob` is the file itself, or a bundle's listing.
    pub fn sign_file(&self, key: &str, image: &str, blob: &str) {
        let offline = "--use-signing-config=false --tlog-upload=false";
        self.cosign(&format!(
            "sign-blob {offline} --key {key}.key --bundle {image}.sigstore.json {blob}"
        ));
        self.admin(&format!("chmod a+r {image}.sigstore.json"));
    }

    pub fn start_registry(&self) {
        let settings = "version: 0.1\nstorage: {inmemory: {}}\nhttp: {addr: '10.88.0.1:5000'}\n";
        self.write("/run/registry.yml", settings);
        self.start_daemon("controller", "docker-registry serve /run/registry.yml");
        self.until(&format!("curl --silent --fail --noproxy '*' {REGISTRY}/v2/"));
    }

    /// Gives its name, with the digest.
    pub fn push_image(&self, path: &str, content: &str, key: Option<&str>) -> String {
        self.write("/run/layer", content);
        let name = self.cosign(&format!("upload blob -f /run/layer {REGISTRY}/{path}"));
        let offline = "--use-signing-config=false --tlog-upload=false --allow-http-registry";
        key.map(|key| self.cosign(&format!("sign {offline} --key {key}.key {name}")));
        name
    }

    /// A bundle whose container prints the file `/name`, and a runtime for it.
    pub fn add_bundle(&self, dir: &str) {
        let runtime = "crun --rootless=true --cgroup-manager=disabled --root=/tmp/crun-%u";
        let lines = [
            ("Query", "state"),
            ("Kill", "kill -a"),
            ("Delete", "delete --force"),
            ("Run", "run --bundle %b"),
        ];
        let lines =
            lines.map(|(key, verb)| format!("RunTime{key}=\"{runtime} {verb} %n.%j.%s.%t\"\n"));
        self.write("/etc/slurm/oci.conf", &lines.concat());
        self.admin(&format!(
            "mkdir -p {dir}/rootfs/{{bin,dev,proc,sys,tmp/slurm}}; cd {dir}; echo {dir} >rootfs/name
             touch rootfs/tmp/slurm/{{startup,stdin,stdout,stderr}}
             cp /bin/busybox rootfs/bin; ln -s busybox rootfs/bin/cat; ln -s busybox rootfs/bin/sh"
        ));
        let config = r#"{"ociVersion": "1.0.0", "root": {"path": "rootfs", "readonly": true},
            "process": {"user": {"uid": 0, "gid": 0}, "cwd": "/", "args": ["sh"]},
            "mounts": [{"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
                       {"destination": "/var", "type": "tmpfs", "source": "tmpfs"}],
            "linux": {"namespaces": [{"type": "user"}, {"type": "mount"}]}}"#;
        self.write(&format!("{dir}/config.json"), config);
        self.admin(&format!("mkdir {dir}/rootfs/var"));
    }
}
