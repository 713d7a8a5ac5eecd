//! Counts GPUs in Slurm's lists of resources.

/// The GPUs in a list such as `cpu=2,gres/gpu:a100=4`. Releases spell it in several ways.
pub fn gpus(list: &str) -> u64 {
    let count = |item: &str| {
        let item = item.split('(').next()?;
        let mut parts =
            item.split([':', '/', '=']).skip_while(|part| part.eq_ignore_ascii_case("gres"));
        parts.next().filter(|name| name.eq_ignore_ascii_case("gpu"))?;
        Some(parts.last().and_then(number).unwrap_or(1))
    };
    list.split(',').filter_map(count).fold(0, u64::saturating_add)
}

fn number(text: &str) -> Option<u64> {
    let (digits, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power =
        ["", "k", "m", "g", "t", "p"].iter().position(|unit| unit.eq_ignore_ascii_case(suffix))?;
    (!digits.is_empty())
        .then(|| digits.parse().unwrap_or(u64::MAX).saturating_mul(1 << (10 * power)))
}

/// A job's four lists of resources, and the numbers that multiply them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Asked<'a> {
    pub per_job: &'a str,
    pub per_node: &'a str,
    pub per_socket: &'a str,
    pub per_task: &'a str,
    pub nodes: u64,
    pub sockets_per_node: u64,
    pub tasks: u64,
}

impl Asked<'_> {
    /// A count of 0 stands for one that is not known yet, so the result can only be too low.
    pub fn gpus(&self) -> u64 {
        let nodes = self.nodes.max(1);
        let sockets = nodes.saturating_mul(self.sockets_per_node.max(1));
        let lists = [
            (self.per_job, 1),
            (self.per_node, nodes),
            (self.per_socket, sockets),
            (self.per_task, self.tasks.max(nodes)),
        ];
        lists.into_iter().map(|(list, times)| gpus(list).saturating_mul(times)).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_is_counted() {
        for (list, count) in [
            ("gres:gpu:2", 2),
            ("cpu=8,gres/gpu=2", 2),
            ("gres/gpu:a100=2,gres/gpu:v100:1", 3),
            ("gres:gpu", 1),
            ("gres:gpu:a100", 1),
            ("gres:gpu:1g.5gb:3", 3),
            ("gres:GPU:1k", 1024),
            ("gpu:a100:4(S:0,2),shard:8", 4),
            ("gres/gpumem=5,license/gpu=1", 0),
            ("gpu:99999999999999999999999p,gpu", u64::MAX),
            ("N/A", 0),
        ] {
            assert_eq!(gpus(list), count, "{list}");
        }
    }

    #[test]
    fn a_list_counts_once_for_each_node_socket_or_task() {
        let job = Asked { nodes: 3, sockets_per_node: 2, tasks: 7, ..Asked::default() };
        let one = "gres:gpu:1";
        assert_eq!(Asked { per_job: one, ..job }.gpus(), 1);
        assert_eq!(Asked { per_node: one, ..job }.gpus(), 3);
        assert_eq!(Asked { per_socket: one, ..job }.gpus(), 6);
        assert_eq!(Asked { per_task: one, ..job }.gpus(), 7);
    }
}
