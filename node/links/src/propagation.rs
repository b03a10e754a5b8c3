//! What a federated exchange declares upstream, under the names that RabbitMQ gives the same things.

use std::collections::BTreeSet;

use bytes::Bytes;
use leveret_broker::message::{BOUND_FROM, Site, Table, TableBuilder, Value, hops_in};
use leveret_broker::metadata::{DOWNSTREAM_NAME, DOWNSTREAM_VHOST, Exchange, MAX_HOPS};
use xxhash_rust::xxh3::xxh3_64;

use crate::stamp::extended;
use crate::{LinkId, Upstream};

/// Leaves room for an exchange's suffix.
const MAX_QUEUE_NAME_BYTES: usize = 253;

/// One binding to add or to remove upstream.
#[derive(Debug, PartialEq, Eq)]
pub struct Rebinding {
    pub key: Bytes,
    pub arguments: Bytes,
    pub is_added: bool,
}

pub struct Propagation {
    link: LinkId,
    cluster: String,
    max_hops: i64,
    upstream_cluster: Vec<u8>,
    upstream_vhost: String,
    /// Where messages wait for the link.
    pub queue: String,
}

fn for_federation() -> TableBuilder {
    TableBuilder::default().text("x-internal-purpose", "federation")
}

pub fn queue_arguments(upstream: &Upstream) -> TableBuilder {
    let limits = [("x-expires", upstream.expires_ms), ("x-message-ttl", upstream.message_ttl_ms)];
    let given = limits.into_iter().filter_map(|(name, ms)| Some((name, Value::Integer(ms?))));
    given
        .fold(for_federation(), |table, (name, ms)| table.with(name, ms))
        .text("x-queue-type", upstream.queue_kind.name())
}

impl Propagation {
    pub fn new(link: &LinkId, cluster: &str, upstream: &Upstream, site: Site<'_>) -> Self {
        let (LinkId { vhost, name, name_upstream, .. }, upstream_vhost) = (link, String::from_utf8_lossy(site.vhost));
        let mut queue = match (**vhost == upstream_vhost, name == name_upstream) {
            (true, true) => format!("federation: {name_upstream} -> {cluster}"),
            (true, false) => format!("federation: {name_upstream} -> {cluster}:{name}"),
            (false, _) => format!("federation: {name_upstream} -> {cluster}:{vhost}:{name}"),
        };
        if queue.len() > MAX_QUEUE_NAME_BYTES {
            let digest = format!(" {:016x}", xxh3_64(queue.as_bytes()));
            queue = format!("{}{digest}", &queue[..queue.floor_char_boundary(MAX_QUEUE_NAME_BYTES - digest.len())]);
        }
        Self {
            link: link.clone(),
            cluster: cluster.to_owned(),
            max_hops: upstream.max_hops,
            upstream_cluster: site.cluster.to_vec(),
            upstream_vhost: upstream_vhost.into(),
            queue,
        }
    }

    /// The bindings lead to one of two exchanges in turn, so that a fresh set is whole before the old one goes.
    pub fn exchange(&self, suffix: char) -> String {
        format!("{} {suffix}", self.queue)
    }

    pub fn exchange_arguments(&self) -> TableBuilder {
        let arguments = for_federation().with(MAX_HOPS, Value::Integer(self.max_hops));
        arguments.text(DOWNSTREAM_NAME, &self.cluster).text(DOWNSTREAM_VHOST, &*self.link.vhost)
    }

    /// What makes the upstream match `exchange`, if it matches an `earlier` view of it. For each key, additions are first.
    pub fn changes(&self, exchange: &Exchange, earlier: Option<&Exchange>, suffix: char) -> Vec<Rebinding> {
        let mut changes = Vec::new();
        for key in exchange.keys_changed_since(earlier) {
            let wanted = |exchange: &Exchange| -> BTreeSet<Bytes> {
                exchange
                    .bound_with(key)
                    .filter_map(|binding| self.passed_on(Table::stored(&binding.arguments), suffix))
                    .collect()
            };
            let (now, before) = (wanted(exchange), earlier.map(wanted).unwrap_or_default());
            for (these, others, is_added) in [(&now, &before, true), (&before, &now, false)] {
                changes.extend(these.difference(others).map(|it| Rebinding {
                    key: key.clone(),
                    arguments: it.clone(),
                    is_added,
                }));
            }
        }
        changes
    }

    /// `None` for a binding that has come far enough, or from the upstream itself.
    fn passed_on(&self, arguments: Table<'_>, suffix: char) -> Option<Bytes> {
        let earlier = hops_in(arguments, BOUND_FROM);
        let hops = match Value::elements(earlier).next() {
            Some(Value::Table(last)) => last.get("hops")?.integer()?.saturating_sub(1).min(self.max_hops),
            _ => self.max_hops,
        };
        let upstream = Site { cluster: &self.upstream_cluster, vhost: self.upstream_vhost.as_bytes() };
        if hops <= 0 || upstream.is_among(earlier) {
            return None;
        }
        let LinkId { vhost, name, .. } = &self.link;
        let own = TableBuilder::default().text("cluster-name", &self.cluster).text("vhost", &**vhost);
        let own = own.text("exchange", format!("{vhost}:{name} {suffix}")).with("hops", Value::Integer(hops));
        Some(extended(arguments.without(&[BOUND_FROM]), BOUND_FROM, &own, earlier).table().sorted())
    }
}
