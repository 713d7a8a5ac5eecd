//! A grant or an override, as the ledger and the audit log store it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_sys::users::Person;
use sguard_types::{ClassName, Waivable};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    pub user: Person,
    pub class: ClassName,
    pub rule: Waivable,
    pub is_override: bool,
    pub reason: String,
    pub seconds: i64,
    pub asked_by: Person,
    pub asked_at: Timestamp,
    pub approved_by: Option<Person>,
    /// `None` until it takes effect. A revocation brings it forward.
    pub until: Option<Timestamp>,
    pub revoked_by: Option<Person>,
    /// When its end had been recorded and its jobs cancelled.
    pub closed_at: Option<Timestamp>,
}
