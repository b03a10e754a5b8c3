//! From published messages to one batch for each queue, and from the queues' answers back to the messages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use leveret_broker::Refusal;
use leveret_broker::access::Permission;
use leveret_broker::message::{BLOCK_BYTES, BlockBuilder, Message, MessageBlock, Traits};
use leveret_broker::metadata::{Journey, QueueId};
use leveret_broker::queue::{ChannelId, Notice, Receipt, Request, push_range};
use leveret_broker::traffic::{Counter, Traffic};

use crate::trunk::Trunk;
use crate::unacked::VOID;
use crate::{Context, Outgoing, ReplyAddress};

/// An item in hand has room for its length in front, as in a block.
pub const PREFIX_BYTES: usize = 4;
/// Credit that a batch and each of its messages take beyond their bytes, so that floods of tiny ones are bounded too.
pub const BATCH_OVERHEAD_BYTES: usize = 512;
pub const MESSAGE_OVERHEAD_BYTES: usize = 16;
/// A message is copied into each of its queues' batches unless the copies would come to more than this.
const MAX_COPIED_BYTES: usize = 256 << 10;

#[derive(Default)]
struct OpenBatch {
    blocks: BlockBuilder,
    sequences: Vec<Range<u64>>,
    credit_bytes: usize,
}

struct SentBatch {
    queue: QueueId,
    sequences: Vec<Range<u64>>,
    sent_at: Duration,
}

/// What one queue has done with the messages of one batch, by their sequence numbers.
pub struct Fate {
    pub stored: Vec<Range<u64>>,
    pub not_stored: Vec<Range<u64>>,
}

#[derive(Default)]
pub struct Batches {
    open: BTreeMap<QueueId, OpenBatch>,
    /// In place of `open`, for as long as every message goes to the same several queues, which then share its blocks.
    common: Option<(Vec<QueueId>, OpenBatch)>,
    unstored: BTreeMap<u64, SentBatch>,
    sent: u64,
}

#[inline]
pub fn push_number(ranges: &mut Vec<Range<u64>>, number: u64) {
    push_range(ranges, number..number + 1);
}

impl Trunk {
    /// Makes [`Trunk::last_route`] that of `item`, whose exchange and routing key end at `route_end`.
    #[inline]
    pub fn route(
        &mut self,
        item: &mut Vec<u8>,
        route_end: usize,
        has_copies: bool,
        cx: &Context<'_>,
    ) -> Result<(), Refusal> {
        let last = &self.last_route;
        if has_copies || last.metadata_version != cx.metadata_version || last.route != item[PREFIX_BYTES..route_end] {
            self.route_anew(item, route_end, has_copies, cx)?;
        }
        Ok(())
    }

    /// Also takes the `BCC` header out, unless a delayed-message exchange will need it.
    fn route_anew(
        &mut self,
        item: &mut Vec<u8>,
        route_end: usize,
        has_copies: bool,
        cx: &Context<'_>,
    ) -> Result<(), Refusal> {
        let (message, vhost) = (Message::stored(&item[PREFIX_BYTES..]), self.vhost(cx)?);
        let journey = Journey::new(vhost, cx.origin, message);
        let mut journey = if has_copies { journey.with_copies() } else { journey };
        self.routed_bytes += route_end + if has_copies { message.properties.len() } else { 0 };
        let last = &mut self.last_route;
        last.route.clear();
        let is_current = std::mem::replace(&mut last.metadata_version, cx.metadata_version) == cx.metadata_version;
        if !is_current || last.exchange.as_ref().is_none_or(|last| last.as_bytes() != message.exchange) {
            let exchange = String::from_utf8_lossy(message.exchange);
            last.exchange = None;
            self.principal.check_exchange(vhost, Permission::Write, &exchange)?;
            last.exchange = Some(exchange.into());
        }
        last.requester = message.exchange.is_empty().then(|| ReplyAddress::decode(message.routing_key)).flatten();
        journey.route(&self.principal, &mut last.queues)?;
        if journey.is_repeatable() {
            last.route.extend_from_slice(&item[PREFIX_BYTES..route_end]);
        }
        if has_copies && message.parsed_properties().header("BCC").is_some() && !vhost.routes_later(&last.queues) {
            let without = message.without_blind_copies();
            item.truncate(PREFIX_BYTES);
            item.extend_from_slice(&without);
        }
        Ok(())
    }

    /// Counts a message along the last route, and returns how many destinations that has.
    #[inline]
    pub fn count_publish(&mut self, is_confirmed: bool, traffic: &mut Traffic) -> usize {
        let destinations = self.last_route.queues.len() + usize::from(self.last_route.requester.is_some());
        self.last_route.exchange.iter().for_each(|exchange| self.usage.count_publish(exchange, destinations));
        traffic[Counter::Published] += 1;
        traffic[Counter::PublishedWithConfirm] += u64::from(is_confirmed);
        traffic[Counter::Routed] += destinations as u64;
        destinations
    }
}

/// Makes the message a block by itself, which all its queues share.
fn take_as_block(item: &mut Vec<u8>, traits: Traits) -> MessageBlock {
    let mut item = std::mem::take(item);
    let length = (item.len() - PREFIX_BYTES) as u32;
    item[..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    MessageBlock { traits, count: 1, bytes: Bytes::from(item.into_boxed_slice()) }
}

impl Batches {
    pub fn is_all_stored(&self) -> bool {
        self.unstored.is_empty()
    }

    pub fn has_unstored_for(&self, queue: QueueId) -> bool {
        self.unstored.values().any(|batch| batch.queue == queue)
    }

    /// Sends `item` along the last route. Either all that is pushed has a `sequence`, or none of it.
    #[inline]
    pub fn push(
        &mut self,
        item: &mut Vec<u8>,
        traits: Traits,
        sequence: Option<u64>,
        from: ChannelId,
        trunk: &mut Trunk,
    ) {
        let credit_bytes = item.len() + MESSAGE_OVERHEAD_BYTES;
        if let Some(to) = trunk.last_route.requester {
            trunk.unstored_bytes += credit_bytes;
            let receipt = self.begin(VOID, sequence.into_iter().map(|it| it..it + 1).collect(), credit_bytes, trunk);
            let message = MessageBlock::of_one(&item[PREFIX_BYTES..], traits);
            trunk.outgoing.push(Outgoing::Reply { to, from, receipt, message });
        }
        let queues = &trunk.last_route.queues;
        trunk.unstored_bytes += credit_bytes * queues.len();
        if self.common.as_ref().is_some_and(|(sharers, _)| sharers != queues) {
            self.share_out();
        }
        let is_common = queues.len() > 1 && self.open.is_empty();
        let copies = if is_common { 1 } else { queues.len() };
        let is_worth_sharing =
            item.len() > BLOCK_BYTES / 2 || item.len() > BATCH_OVERHEAD_BYTES && item.len() * copies > MAX_COPIED_BYTES;
        let shared = is_worth_sharing.then(|| take_as_block(item, traits));
        // With one batch, what follows in the input very likely goes there too.
        let expected_bytes = if copies == 1 && self.open.len() <= 1 { trunk.input_ahead_bytes } else { 0 };
        let add_to = |batch: &mut OpenBatch| {
            match &shared {
                Some(block) => batch.blocks.push_block(block.clone()),
                None => batch.blocks.push(&item[PREFIX_BYTES..], traits, expected_bytes),
            }
            if let Some(sequence) = sequence {
                push_number(&mut batch.sequences, sequence);
            }
            batch.credit_bytes += credit_bytes;
        };
        if is_common {
            add_to(&mut self.common.get_or_insert_with(|| (queues.clone(), OpenBatch::default())).1);
        } else {
            queues.iter().for_each(|queue| add_to(self.open.entry(*queue).or_default()));
        }
    }

    fn share_out(&mut self) {
        let Some((queues, OpenBatch { blocks, sequences, credit_bytes })) = self.common.take() else { return };
        let shared = blocks.finish();
        for queue in queues {
            let mut blocks = BlockBuilder::default();
            shared.iter().for_each(|block| blocks.push_block(block.clone()));
            self.open.insert(queue, OpenBatch { blocks, sequences: sequences.clone(), credit_bytes });
        }
    }

    fn begin(&mut self, queue: QueueId, sequences: Vec<Range<u64>>, credit_bytes: usize, trunk: &mut Trunk) -> Receipt {
        self.sent += 1;
        self.unstored.insert(self.sent, SentBatch { queue, sequences, sent_at: trunk.now });
        trunk.unstored_bytes += BATCH_OVERHEAD_BYTES;
        Receipt { batch: self.sent, bytes: credit_bytes + BATCH_OVERHEAD_BYTES }
    }

    pub fn send(&mut self, from: ChannelId, trunk: &mut Trunk) {
        self.share_out();
        while let Some((queue, OpenBatch { blocks, sequences, credit_bytes })) = self.open.pop_first() {
            let receipt = self.begin(queue, sequences, credit_bytes, trunk);
            trunk.tell(queue, from, Request::Publish { receipt, blocks: blocks.finish() });
        }
    }

    /// `None` unless the notice answers one of these batches.
    pub fn answered(&mut self, notice: &Notice, trunk: &mut Trunk, now: Duration) -> Option<Fate> {
        let (Notice::Stored(receipt) | Notice::NotStored(receipt) | Notice::Full(receipt, _)) = notice else {
            return None;
        };
        let SentBatch { sequences, sent_at, .. } = self.unstored.remove(&receipt.batch)?;
        let mut fate = Fate { stored: Vec::new(), not_stored: Vec::new() };
        match notice {
            Notice::Full(_, refused) => {
                let mut refused = refused.iter().peekable();
                for (position, sequence) in (0..).zip(sequences.into_iter().flatten()) {
                    while refused.next_if(|range| range.end <= position).is_some() {}
                    let is_refused = refused.peek().is_some_and(|range| range.contains(&position));
                    push_number(if is_refused { &mut fate.not_stored } else { &mut fate.stored }, sequence);
                }
            }
            Notice::NotStored(_) => fate.not_stored = sequences,
            _ if sequences.is_empty() => {}
            _ => {
                let count = sequences.iter().map(|range| range.end - range.start).sum();
                trunk.usage.confirm_waits.push((now.saturating_sub(sent_at), count));
                fate.stored = sequences;
            }
        }
        Some(fate)
    }
}
