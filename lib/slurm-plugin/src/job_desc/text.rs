//! All text that a client can put in a request. Slurm keeps it, and shows it on any host.

use super::JobDesc;

/// The form that Slurm expects a text to have. Slurm stores some texts without checking their form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextKind {
    Free,
    Partitions,
    Nodes,
    Dependencies,
    Numbers,
}

impl JobDesc<'_> {
    /// Each text that is set. Each entry of a list counts as one text.
    pub fn texts(&self) -> impl Iterator<Item = (TextKind, &[u8])> {
        let job = &*self.0;
        #[rustfmt::skip]
        let free = [
            job.account, job.acctg_freq, job.admin_comment, job.batch_features, job.burst_buffer,
            job.cluster_features, job.clusters, job.comment, job.container, job.cpu_bind,
            job.cpus_per_tres, job.extra, job.features, job.licenses, job.mail_user, job.mcs_label,
            job.mem_bind, job.mem_per_tres, job.name, job.network, job.origin_cluster, job.prefer,
            job.qos, job.req_context, job.reservation, job.resp_host, job.script,
            job.selinux_context, job.std_err, job.std_in, job.std_out, job.submit_line,
            job.tres_bind, job.tres_freq, job.tres_per_job, job.tres_per_node, job.tres_per_socket,
            job.tres_per_task, job.wckey, job.work_dir, job.x11_magic_cookie, job.x11_target,
            #[cfg(has_container_id)] job.container_id,
            #[cfg(has_container_id)] job.licenses_tot,
            #[cfg(has_tls_certificate)] job.alloc_tls_cert,
            #[cfg(has_container_type)] job.container_type,
        ];
        let others = [
            (TextKind::Partitions, job.partition),
            (TextKind::Nodes, job.req_nodes),
            (TextKind::Nodes, job.exc_nodes),
            (TextKind::Dependencies, job.dependency),
            (TextKind::Numbers, job.array_inx),
            #[cfg(has_container_id)]
            (TextKind::Numbers, job.job_size_str),
        ];
        let fields = free.map(|field| (TextKind::Free, field)).into_iter().chain(others);
        let fields = fields.filter_map(|(kind, field)| Some((kind, self.bytes(field)?)));
        let entries = self.arguments().chain(self.environment()).chain(self.spank_env());
        fields.chain(entries.map(|entry| (TextKind::Free, entry)))
    }

    pub fn text_bytes(&self) -> usize {
        self.texts().map(|(_, text)| text.len()).sum()
    }
}
