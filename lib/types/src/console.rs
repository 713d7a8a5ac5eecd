//! Where a job's output may go while it runs, besides its stores.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::{ClassName, Size};

/// Ordered from weakest to strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Console {
    #[default]
    Any,
    /// To a terminal, up to the class's limit.
    Terminal,
    /// Nowhere: the class runs batch jobs only.
    None,
}

/// Why a job's output may not be shown, and what would work.
pub struct ConsoleRefusal {
    pub problem: String,
    pub remedy: &'static str,
}

impl Console {
    /// `top` or a progress bar writes about half of this in eight hours.
    pub const DEFAULT_LIMIT: Size = Size(64 << 20);

    pub fn is_any(&self) -> bool {
        *self == Self::Any
    }

    pub fn refusal(self, class: &ClassName) -> ConsoleRefusal {
        let (rule, remedy) = match self {
            Self::None => (
                "runs batch jobs only, and shows no output outside them",
                "submit a script with sbatch, and ask for its results with `sguard data export`",
            ),
            _ => (
                "shows output only on a terminal, not in a file or a pipe",
                "leave out the redirection, or write to a store with sbatch or with \
                 `srun -o STORE/out.%t`; to take results out, ask with `sguard data export`",
            ),
        };
        ConsoleRefusal { problem: format!("class \"{class}\" {rule}"), remedy }
    }
}

impl ConsoleRefusal {
    pub fn at_limit(class: &ClassName) -> Self {
        let problem = format!(
            "the job has shown as much output as class \"{class}\" lets out (console_limit)"
        );
        let remedy = "have the program write to a file in a store, \
                      and ask for results with `sguard data export`";
        Self { problem, remedy }
    }

    /// `what` names the event, such as "srun refused".
    pub fn message(&self, what: &str) -> String {
        format!("sguard: {what}: {}.\nsguard: {}.", self.problem, self.remedy)
    }
}
