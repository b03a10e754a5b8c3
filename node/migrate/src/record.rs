//! How far a migration has come. The target keeps it as a global parameter, so that any machine can go on from there.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::PREFIX;
use crate::api::path;
use crate::broker::Broker;
use crate::definitions::{Definitions, text};
use crate::links::Link;
use crate::loans::Loan;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    #[serde(skip)]
    name: String,
    source_ids: Vec<String>,
    pub loans: Vec<Loan>,
    /// Stopped on the source by a cut-over, and not yet started on the target.
    pub stopped_links: Vec<Link>,
    /// By vhost and name.
    streams: BTreeMap<String, BTreeMap<String, StreamMark>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamMark {
    /// All before this offset of the source is on the target.
    pub source_next: u64,
    /// While a copy is under way, where the target's stream ended when it began.
    pub copying_from: Option<u64>,
    /// The target's offsets that came from the source, and so must not go back to it.
    pub copies: Vec<Range<u64>>,
    pub last_on_source: Option<Landmark>,
    pub last_on_target: Option<Landmark>,
}

/// A message by which a stream can be told from a later one of the same name.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Landmark {
    pub offset: u64,
    pub digest: u64,
}

impl Record {
    /// That of the migration from `source`, among the definitions of its target.
    pub fn find(on_target: &Definitions, source: &Broker) -> anyhow::Result<Self> {
        let source_ids = source.ids.clone();
        for parameter in on_target.of("global_parameters").iter().filter(|it| text(it, "name").starts_with(PREFIX)) {
            let name = text(parameter, "name").to_owned();
            let record: Self = serde_json::from_str(text(parameter, "value"))
                .ok()
                .with_context(|| format!("global parameter '{name}' is not the record of a migration; delete it"))?;
            if source.is_among(&record.source_ids) {
                return Ok(Self { name, source_ids, ..record });
            }
        }
        Ok(Self {
            name: format!("{PREFIX}.{:016x}", xxh3_64(source_ids.concat().as_bytes())),
            source_ids,
            ..Self::default()
        })
    }

    /// As one string, which no broker's handling of JSON can change.
    pub fn save(&self, target: &Broker) -> anyhow::Result<()> {
        let path = path(["global-parameters", &self.name]);
        let saved = match self.loans.is_empty() && self.stopped_links.is_empty() && self.streams.is_empty() {
            true => target.api.delete(&path),
            false => target.api.put(&path, &json!({ "value": serde_json::to_string(self)? })),
        };
        saved.context("cannot record the migration's progress")
    }

    pub fn mark(&self, vhost: &str, stream: &str) -> StreamMark {
        self.streams.get(vhost).and_then(|streams| streams.get(stream)).cloned().unwrap_or_default()
    }

    pub fn save_mark(&mut self, target: &Broker, vhost: &str, stream: &str, mark: &StreamMark) -> anyhow::Result<()> {
        if self.mark(vhost, stream) == *mark {
            return Ok(());
        }
        self.streams.entry(vhost.to_owned()).or_default().insert(stream.to_owned(), mark.clone());
        self.save(target)
    }
}
