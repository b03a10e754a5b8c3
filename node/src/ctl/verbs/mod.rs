//! The verbs, in a table for each subject.

mod absent;
mod checks;
mod definitions;
mod life;
mod links;
mod listings;
mod membership;
mod permissions;
mod plugins;
mod policies;
mod replicas;
mod settings;
mod status;
mod streams;
mod traffic;
mod users;
mod vhosts;

use super::grammar::Verb;

pub const ALL: [&[Verb]; 17] = [
    users::VERBS,
    permissions::VERBS,
    vhosts::VERBS,
    policies::VERBS,
    links::VERBS,
    listings::VERBS,
    traffic::VERBS,
    definitions::VERBS,
    status::VERBS,
    checks::VERBS,
    life::VERBS,
    membership::VERBS,
    settings::VERBS,
    replicas::VERBS,
    streams::VERBS,
    plugins::VERBS,
    absent::VERBS,
];

/// What every table is written with.
mod prelude {
    pub use anyhow::{Result, bail};
    pub use serde_json::{Value, json};

    pub use crate::ctl::answer::{Answer, text};
    pub use crate::ctl::call::{Call, escaped};
    pub use crate::ctl::failure::*;
    pub use crate::ctl::grammar::Needs::*;
    pub use crate::ctl::grammar::{CTL, DIAGNOSTICS, PLUGINS, QUEUES, STREAMS, UPGRADE, Verb, verb};

    /// `rabbitmq-diagnostics` has whatever of `rabbitmqctl` only looks.
    pub const LOOKS: u8 = CTL | DIAGNOSTICS;

    pub fn items(list: &Value) -> &[Value] {
        list.as_array().map_or(&[], Vec::as_slice)
    }

    pub fn list(call: &Call, path: &str, columns: &str) -> Result<Answer> {
        Ok(Answer::table(&call.list(path)?, columns.split(' ')))
    }

    /// With one column that is JSON in a string.
    pub fn list_encoded(mut rows: Vec<Value>, encoded: &str, columns: &str) -> Result<Answer> {
        rows.iter_mut().for_each(|row| row[encoded] = row[encoded].to_string().into());
        Ok(Answer::table(&rows, columns.split(' ')))
    }
}
