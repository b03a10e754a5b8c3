//! Publishing what the source delivers to one queue of the target, and acking what the target confirms.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{anyhow, ensure};
use leveret_broker::message::{Message, Properties, Table};
use leveret_protocols::amqp091::method::Method;
use xxhash_rust::xxh3::xxh3_128;

use super::Passage;
use crate::PREFIX;
use crate::connection::{Delivery, MESSAGES, Receipt};

pub const USER_HEADER: &str = "x-original-user-id";
pub const COUNT_HEADER: &str = "x-delivery-count";
pub const OFFSET_HEADER: &str = "x-stream-offset";

pub struct Publisher {
    /// A fanout that is bound to this queue alone, so that any routing key leads there.
    pub exchange: String,
    published: u64,
    /// The header that the source adds as it delivers.
    added_header: Option<&'static str>,
}

impl Publisher {
    pub fn open(Passage { target, count, .. }: &mut Passage<'_, '_>) -> anyhow::Result<Self> {
        let name = format!("{PREFIX}.{:032x}", xxh3_128(count.queue.as_bytes()));
        let (queue, exchange, arguments) = (count.queue.as_bytes(), name.as_bytes(), Table::default());
        let (ticket, kind, durable, [passive, auto_delete, internal, no_wait]) = (0, b"fanout", true, [false; 4]);
        target.open_channel()?;
        target.call(MESSAGES, Method::ConfirmSelect { no_wait })?;
        target.call(
            MESSAGES,
            Method::ExchangeDeclare {
                ticket,
                exchange,
                kind,
                passive,
                durable,
                auto_delete,
                internal,
                no_wait,
                arguments,
            },
        )?;
        target.call(MESSAGES, Method::QueueBind { ticket, queue, exchange, key: b"", no_wait, arguments })?;
        let added_header = match &*count.kind {
            "stream" => Some(OFFSET_HEADER),
            "quorum" => Some(COUNT_HEADER),
            _ => None,
        };
        Ok(Self { exchange: name, published: 0, added_header })
    }

    /// `None` if they stay byte for byte as they are.
    fn changed_properties(&self, properties: Properties<'_>, passage: &Passage<'_, '_>) -> Option<Vec<u8>> {
        let broker = passage.target.broker;
        let foreign_user =
            properties.user_id.filter(|user| !broker.may_impersonate && *user != broker.credentials.user.as_bytes());
        let added = self.added_header.filter(|name| properties.header(name).is_some());
        if foreign_user.is_none() && added.is_none() {
            return None;
        }
        let dropped = Vec::from_iter(added.into_iter().chain(foreign_user.map(|_| USER_HEADER)));
        let headers = foreign_user
            .iter()
            .fold(properties.headers.unwrap_or_default().without(&dropped), |all, user| all.text(USER_HEADER, user));
        let headers = Some(headers.table()).filter(|table| !table.as_bytes().is_empty());
        let mut encoded = Vec::new();
        Properties { headers, user_id: properties.user_id.filter(|_| foreign_user.is_none()), ..properties }
            .encode(&mut encoded);
        Some(encoded)
    }

    fn publish(&mut self, message: Message<'_>, passage: &mut Passage<'_, '_>) {
        let parsed = message.parsed_properties();
        // The default exchange would route further copies by these headers.
        let is_direct = message.exchange.is_empty()
            && message.routing_key == passage.count.queue.as_bytes()
            && ["CC", "BCC"].iter().all(|name| parsed.header(name).is_none());
        let changed = self.changed_properties(parsed, passage);
        let (exchange, properties) =
            (if is_direct { "" } else { &self.exchange }.as_bytes(), changed.as_deref().unwrap_or(message.properties));
        passage.target.client.publish(MESSAGES, Message { exchange, properties, ..message }, true);
        self.published += 1;
    }

    /// Returns once the target has answered for each. Even on failure, it has acked those stored and no other, and
    /// `batch` is left with the others.
    pub fn forward(&mut self, batch: &mut Vec<Delivery>, passage: &mut Passage<'_, '_>) -> anyhow::Result<()> {
        let mut acked = BTreeSet::new();
        let outcome = self.forward_noting(batch, passage, &mut acked);
        batch.retain(|delivery| !acked.contains(&delivery.tag));
        outcome
    }

    fn forward_noting(
        &mut self,
        batch: &[Delivery],
        passage: &mut Passage<'_, '_>,
        acked: &mut BTreeSet<u64>,
    ) -> anyhow::Result<()> {
        let first = self.published + 1;
        batch.iter().for_each(|delivery| self.publish(delivery.message(), passage));
        let Passage { source, target, watcher, count } = passage;
        let (mut is_open, mut refused, mut since) = (vec![true; batch.len()], 0, Instant::now());
        while is_open.contains(&true) {
            let (unsent, moved_before) = (target.client.output.len(), count.moved);
            let mut turned = target.turn().map(drop);
            if !target.receipts.is_empty() || target.client.output.len() < unsent {
                since = Instant::now();
            }
            while let Some(receipt) = target.receipts.pop_front() {
                // The confirm that follows a return does not mean that the message is stored.
                let Receipt::Confirmed { sequence, multiple, is_stored } = receipt else {
                    turned = Err(anyhow!("the target has returned a message: the queue is gone there"));
                    break;
                };
                let end = usize::try_from(sequence.saturating_add(1).saturating_sub(first)).unwrap_or(usize::MAX);
                for (delivery, is_open) in
                    batch.iter().zip(&mut is_open).take(end).skip(if multiple { 0 } else { end.saturating_sub(1) })
                {
                    match (std::mem::take(is_open), is_stored) {
                        (true, true) => {
                            source.ack(delivery.tag);
                            acked.insert(delivery.tag);
                            count.moved += 1;
                        }
                        (true, false) => refused += 1,
                        (false, _) => {}
                    }
                }
            }
            watcher.moved(&count.queue, count.moved - moved_before);
            source.flush()?;
            turned?;
            target.check_channel()?;
            target.check_patience(since)?;
        }
        ensure!(refused == 0, "the target has refused {refused} messages: the queue is full there, or has no majority");
        Ok(())
    }
}
