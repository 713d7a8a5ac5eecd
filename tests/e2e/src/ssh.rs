//! Real sshd on the nodes, for the clinician.

use crate::Cluster;

/// OpenSSH's options for hosts that it has not met.
pub const SSH_OPTIONS: &str =
    "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error";
pub const PAM_SGUARD: &str = "/usr/local/lib/security/pam_sguard.so";

impl Cluster {
    /// With the PAM modules that the manual asks for.
    pub fn start_sshd(&self, nodes: &[&str]) {
        let key = "mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519
            cp ~/.ssh/{id_ed25519.pub,authorized_keys}";
        self.user("clinician", key).succeeds();
        self.admin("ssh-keygen -qt ed25519 -N '' -f /etc/ssh/key");
        self.set_pam("pam_slurm_adopt.so", PAM_SGUARD);
        self.write(
            "/etc/ssh/sshd_config",
            "UsePAM yes\nSubsystem sftp /usr/lib/openssh/sftp-server\n",
        );
        let sshd = "mkdir /run/sshd; /usr/sbin/sshd -h /etc/ssh/key";
        nodes.iter().for_each(|node| drop(self.on(node, sshd).succeeds()));
    }

    pub fn set_pam(&self, account: &str, session: &str) {
        let stack = format!(
            "auth required pam_permit.so\naccount required {account}\nsession required {session}\n"
        );
        self.write("/etc/pam.d/sshd", &stack);
    }
}
