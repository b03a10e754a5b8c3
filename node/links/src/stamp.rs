//! What each kind of link changes in a message on its way: its route, its properties, and the trail in its headers.

use std::sync::Arc;

use leveret_broker::message::amqp10::{Datum, Remarks, Sections, put_map};
use leveret_broker::message::{Message, Properties, RECEIVED_FROM, Site, Table, TableBuilder, Value, hops_in};

use crate::{Kind, LinkId, Shovel, Upstream};

const SHOVELLED: &str = "x-shovelled";
const SHOVELLED_AT: &str = "x-shovelled-timestamp";
const VISITS: &str = "visit-count";

/// What a link's present connections join. The URIs are without credentials.
pub struct Leg<'a> {
    pub link: &'a LinkId,
    pub cluster: &'a str,
    pub source_uri: &'a str,
    pub source_cluster: Option<&'a [u8]>,
    pub source_vhost: &'a str,
    pub destination_uri: &'a str,
}

enum Rule {
    Shovel(Arc<Shovel>),
    Exchange { cluster: String, upstream: Arc<Upstream> },
    Queue(Arc<Upstream>),
}

pub struct Stamp {
    link: LinkId,
    rule: Rule,
    /// What its entry in the trail always has.
    entry: TableBuilder,
}

/// With `entry` in front of the `earlier` ones.
pub(crate) fn extended(headers: TableBuilder, trail: &str, entry: &TableBuilder, earlier: &[u8]) -> TableBuilder {
    let mut hops = Value::array_of([Value::Table(entry.table())]);
    hops.extend_from_slice(earlier);
    headers.with(trail, Value::Array(&hops))
}

impl Stamp {
    pub fn of_shovel(shovel: Arc<Shovel>, leg: &Leg<'_>) -> Self {
        let LinkId { kind, vhost, name, .. } = leg.link;
        let own = [("shovelled-by", leg.cluster), ("shovel-type", kind.name()), ("shovel-name", name)];
        let vhost = (*kind == Kind::Dynamic).then_some(("shovel-vhost", &**vhost));
        let uris = [("src-uri", leg.source_uri), ("dest-uri", leg.destination_uri)];
        let ends = shovel.ends.iter().filter(|_| vhost.is_some()).map(|(key, text)| (*key, text.as_str()));
        let fields = own.into_iter().chain(vhost).chain(uris).chain(ends);
        let entry = fields.fold(TableBuilder::default(), |entry, (key, text)| entry.text(key, text));
        Self { link: leg.link.clone(), rule: Rule::Shovel(shovel), entry }
    }

    pub fn of_federation(upstream: Arc<Upstream>, leg: &Leg<'_>) -> Self {
        let (link, cluster) = (leg.link.clone(), leg.cluster.to_owned());
        let entry = TableBuilder::default().text("uri", leg.source_uri).text(link.kind.name(), &*link.name_upstream);
        if link.kind == Kind::Queue {
            return Self { link, rule: Rule::Queue(upstream), entry };
        }
        let entry = leg.source_cluster.into_iter().fold(entry, |entry, name| entry.text("cluster-name", name));
        Self { link, rule: Rule::Exchange { cluster, upstream }, entry: entry.text("vhost", leg.source_vhost) }
    }

    /// The item to publish. `None` if the message has travelled far enough, or has been here before.
    pub fn apply(&self, message: Message<'_>, is_redelivered: bool, now_ms: u64) -> Option<Vec<u8>> {
        let entry = || self.entry.clone().with("redelivered", Value::Bool(is_redelivered));
        let (upstream, exchange, routing_key) = match &self.rule {
            Rule::Shovel(shovel) if shovel.destination.address.is_some() => {
                return Some(self.overlaid(shovel, message, now_ms));
            }
            Rule::Shovel(shovel) => {
                return Some(self.shovelled(shovel, message.as_amqp_0_9_1(&mut Vec::new()), now_ms));
            }
            Rule::Exchange { upstream, .. } => (upstream, self.link.name.as_bytes(), message.routing_key),
            Rule::Queue(upstream) => (upstream, &b""[..], self.link.name.as_bytes()),
        };
        let properties = message.parsed_properties();
        let own = properties.headers.unwrap_or_default();
        let headers = match &self.rule {
            Rule::Exchange { cluster, .. } => {
                Site { cluster: cluster.as_bytes(), vhost: self.link.vhost.as_bytes() }
                    .admits(own, upstream.max_hops)
                    .then_some(())?;
                extended(own.without(&[RECEIVED_FROM]), RECEIVED_FROM, &entry(), hops_in(own, RECEIVED_FROM))
            }
            _ => self.visited(own, message, entry()),
        };
        let user_id = properties.user_id.filter(|_| upstream.trusts_user_id);
        let properties = Properties { headers: Some(headers.table()), user_id, ..properties };
        Some(Message { exchange, routing_key, ..message }.encode_with(&properties))
    }

    /// A message may pass between federated queues any number of times, so each has one entry, with a count.
    fn visited(&self, own: Table<'_>, message: Message<'_>, entry: TableBuilder) -> TableBuilder {
        let is_this = |hop: &Value<'_>| matches!(hop, Value::Table(hop) if ["uri", "queue"].iter().all(|key| hop.get(key) == self.entry.table().get(key)));
        let (these, others): (Vec<_>, Vec<_>) = Value::elements(hops_in(own, RECEIVED_FROM)).partition(is_this);
        let visits =
            if let Some(Value::Table(hop)) = these.first() { hop.get(VISITS).and_then(Value::integer) } else { None };
        let mut headers = own.without(&[RECEIVED_FROM, "CC"]);
        if these.is_empty() && others.is_empty() {
            let first_route = ["x-original-exchange", "x-original-routing-key"];
            headers = headers
                .table()
                .without(&first_route)
                .text(first_route[0], message.exchange)
                .text(first_route[1], message.routing_key);
        }
        // Left as it is, it would take the message to further queues here.
        if let Some(copies) = own.get("CC") {
            headers = headers.table().without(&["x-original-cc"]).with("x-original-cc", copies);
        }
        let entry = entry.with(VISITS, Value::Integer(visits.unwrap_or(0).saturating_add(1)));
        extended(headers, RECEIVED_FROM, &entry, &Value::array_of(others))
    }

    /// For a destination of AMQP 1.0, whose client converts what is left as it is here.
    fn overlaid(&self, shovel: &Shovel, message: Message<'_>, now_ms: u64) -> Vec<u8> {
        let properties = message.parsed_properties();
        if shovel.overlay.is_empty() && !shovel.adds_forward_headers && !shovel.adds_timestamp_header {
            return message.encode_with(&properties);
        }
        let (given, mut annotations, mut own) =
            (Sections::parse(&shovel.overlay).unwrap_or_default(), Vec::new(), Vec::new());
        put_map(&mut annotations, |map| {
            given.annotations.pairs().for_each(|(key, value)| _ = map.put(key).put(value));
            for key in
                ["shovelled-by", "shovel-type", "shovel-name"].into_iter().filter(|_| shovel.adds_forward_headers)
            {
                map.entry(format!("x-opt-{key}"), self.entry.table().get(key).and_then(Value::text).map(Datum::Text));
            }
            shovel
                .adds_timestamp_header
                .then(|| map.entry("x-opt-shovelled-timestamp", Datum::Long(now_ms.cast_signed())));
        });
        let tail = message.put_amqp_1_0(Remarks { hides_route: message.is_amqp_1_0, ..Remarks::default() }, &mut own);
        own.extend_from_slice(tail);
        let added = Sections { annotations: Datum::stored(&annotations).items(), ..given };
        let body = Sections::parse(&own).map(|own| own.overlaid(&added));
        let envelope = Properties { delivery_mode: properties.delivery_mode, ..Properties::default() };
        Message { body: body.as_ref().unwrap_or(&own), is_amqp_1_0: true, ..message }.encode_with(&envelope)
    }

    fn shovelled(&self, shovel: &Shovel, message: Message<'_>, now_ms: u64) -> Vec<u8> {
        let exchange = shovel.exchange.as_deref().map_or(message.exchange, str::as_bytes);
        let routing_key = shovel.key.as_deref().map_or(message.routing_key, str::as_bytes);
        if shovel.properties.is_none() && !shovel.adds_forward_headers && !shovel.adds_timestamp_header {
            return Message { exchange, routing_key, ..message }.encode();
        }
        let mut own = message.parsed_properties();
        let mut properties = shovel.properties.as_deref().and_then(|it| Properties::parse(it).ok()).unwrap_or_default();
        properties.texts_mut().into_iter().zip(own.texts_mut()).for_each(|(given, own)| *given = given.or(*own));
        properties.delivery_mode = properties.delivery_mode.or(own.delivery_mode);
        properties.priority = properties.priority.or(own.priority);
        properties.timestamp = properties.timestamp.or(own.timestamp);
        let kept = properties.headers.or(own.headers);
        let mut headers = kept.unwrap_or_default().without(&[]);
        if shovel.adds_forward_headers {
            headers = extended(
                headers.table().without(&[SHOVELLED]),
                SHOVELLED,
                &self.entry,
                hops_in(headers.table(), SHOVELLED),
            );
        }
        if shovel.adds_timestamp_header {
            headers =
                headers.table().without(&[SHOVELLED_AT]).with(SHOVELLED_AT, Value::Integer((now_ms / 1000) as i64));
        }
        let has_headers = kept.is_some() || !headers.table().as_bytes().is_empty();
        properties.headers = has_headers.then(|| headers.table());
        Message { exchange, routing_key, ..message }.encode_with(&properties)
    }
}
