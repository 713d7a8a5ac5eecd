//! The nodes of a heterogeneous job.

use sguard_types::{JobId, host_list};

use crate::Error;
use crate::command::{self, given};

/// Those of all parts of a heterogeneous job, of which a prolog is told only its own part's.
pub fn nodes_of_all_parts(job: JobId) -> Result<Vec<String>, Error> {
    let options = ["--states=all", &format!("--jobs={job}")];
    let rows = command::table("bin/squeue", ["JobID", "HetJobID", "NodeList"], &options)?;
    // The id of an array's last task also stands for the others.
    let own = rows.into_iter().filter(|[id, leader, _]| [id, leader].contains(&&job.to_string()));
    let nodes = own.flat_map(|[.., nodes]| host_list::expand(given(&nodes).unwrap_or_default()));
    Ok(nodes.flatten().collect())
}
