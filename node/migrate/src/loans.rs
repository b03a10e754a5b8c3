//! Permissions that a migration gives its own users for as long as it needs them. Each is recorded before it is given.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::api::{path, status_of};
use crate::broker::Broker;
use crate::definitions::Definitions;
use crate::record::Record;

#[derive(Clone, Serialize, Deserialize)]
pub struct Loan {
    pub is_on_source: bool,
    pub vhost: String,
    user: String,
    /// The entry to put back.
    before: Option<Json>,
}

fn everything() -> Json {
    json!({ "configure": ".*", "write": ".*", "read": ".*" })
}

impl Loan {
    /// `None` if the user may do everything there anyway.
    pub fn unless_permitted(is_on_source: bool, vhost: &str, user: &str, before: Option<&Json>) -> Option<Self> {
        let is_full = before.is_some_and(|it| ["configure", "write", "read"].iter().all(|key| it[key] == ".*"));
        (!is_full).then(|| Self {
            is_on_source,
            vhost: vhost.to_owned(),
            user: user.to_owned(),
            before: before.cloned(),
        })
    }

    fn path(&self) -> String {
        path(["permissions", &self.vhost, &self.user])
    }

    pub fn grant(&self, broker: &Broker) -> anyhow::Result<()> {
        broker.api.put(&self.path(), &everything())
    }

    fn give_back(&self, broker: &Broker) -> anyhow::Result<()> {
        let Some(before) = &self.before else { return broker.api.delete(&self.path()) };
        match broker.api.put(&self.path(), before) {
            // The vhost or the user is gone.
            Err(error) if matches!(status_of(&error), Some(400 | 404)) => Ok(()),
            outcome => outcome,
        }
    }

    /// So that what an earlier run has left is not taken for the operator's own.
    pub fn hide_in(&self, definitions: &mut Definitions) {
        let entries = definitions.of_mut("permissions");
        entries.retain(|it| it["vhost"] != *self.vhost || it["user"] != *self.user);
        entries.extend(self.before.clone());
    }
}

pub fn note(record: &mut Record, loans: &[Loan]) {
    let is_same = |one: &Loan, other: &Loan| (one.is_on_source, one.path()) == (other.is_on_source, other.path());
    record.loans.retain(|old| !loans.iter().any(|new| is_same(old, new)));
    record.loans.extend_from_slice(loans);
}

/// `source` and `target` are those of the record.
pub fn give_back(
    record: &mut Record,
    source: &Broker,
    target: &Broker,
    is_due: impl Fn(&Loan) -> bool,
) -> anyhow::Result<()> {
    let due: Vec<Loan> = record.loans.extract_if(.., |loan| is_due(loan)).collect();
    due.iter().try_for_each(|loan| loan.give_back(if loan.is_on_source { source } else { target }))?;
    if due.is_empty() { Ok(()) } else { record.save(target) }
}
