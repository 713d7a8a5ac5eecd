//! The tasks of job arrays, as squeue lists them and scontrol takes them.

use std::collections::BTreeMap;

use sguard_types::JobId;

/// The option that gives each task a row. Without it, squeue folds every pending task into the row
/// of its array, even a task that differs from the others, as by a hold.
pub const EACH_TASK: &str = "--array";

/// Joins the tasks of one array whose cells are equal, under a label such as `12_[1-3,7]`. Each of
/// `rows` is a label and its cells. The result is in the order of the jobs' ids.
pub fn join_equal_tasks<Cells: Ord>(
    rows: impl Iterator<Item = (String, Cells)>,
) -> Vec<(String, Cells)> {
    let (mut joined, mut arrays) = (Vec::new(), BTreeMap::<_, Vec<u32>>::new());
    for (label, cells) in rows {
        match task_of(&label) {
            Some((array, task)) => arrays.entry((array, cells)).or_default().push(task),
            None => joined.push((label, cells)),
        }
    }
    joined.extend(arrays.into_iter().map(|((array, cells), tasks)| (label(array, tasks), cells)));
    joined.sort_by_cached_key(|(label, _)| family_of(label));
    joined
}

/// The id that an array's tasks, or a heterogeneous job's parts, have in common.
pub fn family_of(label: &str) -> Option<JobId> {
    label.split(['_', '+']).next()?.parse().ok()
}

fn task_of(label: &str) -> Option<(JobId, u32)> {
    let (array, task) = label.split_once('_')?;
    array.parse().ok().zip(task.parse().ok())
}

fn label(array: JobId, mut tasks: Vec<u32>) -> String {
    if let [only] = tasks[..] {
        return format!("{array}_{only}");
    }
    tasks.sort_unstable();
    let ranges = tasks.chunk_by(|a, b| b - a == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("{array}_[{}]", Vec::from_iter(ranges).join(","))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_equal_tasks_of_one_array_are_joined() {
        let free = ["12_10", "12_9", "12_1", "12_3", "100", "9_4", "13+0", "13+1"];
        let rows = free.map(|label| (label, "free")).into_iter().chain([("12_2", "held")]);
        let joined = super::join_equal_tasks(rows.map(|(label, cells)| (label.into(), cells)));
        let labels = Vec::from_iter(joined.iter().map(|(label, _)| label));
        assert_eq!(labels, ["9_4", "12_[1,3,9-10]", "12_2", "13+0", "13+1", "100"]);
    }
}
