//! A connection's publishers: from their entries to batches for their streams, and from there to confirms.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BufMut;
use leveret_broker::message::{BlockBuilder, Form, Message, Properties, TableBuilder, Traits};
use leveret_broker::metadata::{QueueDefinition, QueueId};
use leveret_broker::queue::{ChannelId, Notice, Producer, Receipt, Request};
use leveret_broker::traffic::Counter;
use leveret_broker::{Code, Name};

use super::command::key;
use super::entries::{Content, Entries, Entry, messages_in};
use super::reply::{Status, put_frame, put_list};
use super::requests::check_name;
use super::{Channels, Line, PublisherDescription};
use crate::Context;
use crate::batches::{BATCH_OVERHEAD_BYTES, MESSAGE_OVERHEAD_BYTES};
use crate::trunk::Trunk;

const RAW: Traits = Traits { is_transient: false, form: Form::Raw };
const ROUTED: Traits = Traits { is_transient: false, form: Form::Plain };
/// What the batches of one frame may come to, unless a single message may be larger.
const MAX_UNPACKED_BYTES: usize = 64 << 20;
/// Setting up a decompressor counts as this much, which bounds how many one frame can ask for.
const UNPACKING_OVERHEAD_BYTES: usize = 4 << 10;
/// What is stored beside a message with a filter value, but for the value itself.
const ENVELOPE_BYTES: usize = 48;
/// A batch goes into one entry of the log, so it takes no more once it has this much.
const FULL_BATCH_BYTES: usize = 256 << 10;
/// So that any client's frames have room for them.
const SEQUENCES_PER_FRAME: usize = 400;

#[derive(Default)]
struct OpenBatch {
    blocks: BlockBuilder,
    /// All that are to be confirmed.
    sequences: Vec<u64>,
    /// Those whose messages are in the blocks, if the publisher has a name.
    claimed: Vec<(u64, u16)>,
    messages: u64,
    credit_bytes: usize,
}

struct SentBatch {
    sequences: Vec<u64>,
    messages: u64,
    sent_at: Duration,
}

struct Publisher {
    channel: ChannelId,
    stream: QueueId,
    about: PublisherDescription,
    open: OpenBatch,
    unstored: BTreeMap<u64, SentBatch>,
}

#[derive(Default)]
pub struct Publishers {
    all: BTreeMap<u8, Publisher>,
    batches_sent: u64,
}

fn put_outcome(publisher: u8, sequences: &[u64], status: Status, trunk: &mut Trunk) {
    let key = if status == Status::Ok { key::PUBLISH_CONFIRM } else { key::PUBLISH_ERROR };
    for sequences in sequences.chunks(SEQUENCES_PER_FRAME.max(trunk.frame_max as usize / 16)) {
        put_frame(trunk.output.open(), key, |out| {
            out.put_u8(publisher);
            put_list(out, sequences, |out, sequence| {
                out.put_u64(*sequence);
                if status != Status::Ok {
                    out.put_u16(status as u16);
                }
            });
        });
    }
}

fn envelope_bytes(filter_value: Option<&[u8]>) -> usize {
    filter_value.map_or(0, |value| ENVELOPE_BYTES + value.len())
}

impl OpenBatch {
    #[inline]
    fn push(&mut self, body: &[u8], filter_value: Option<&[u8]>, expected_bytes: usize, trunk: &mut Trunk) {
        match filter_value {
            None => self.blocks.push(body, RAW, expected_bytes),
            // It goes where the readers of every protocol look for it.
            Some(value) => {
                let (message, headers) =
                    (Message::raw(body), TableBuilder::default().text("x-stream-filter-value", value));
                let properties = Properties { headers: Some(headers.table()), ..message.parsed_properties() };
                self.blocks.push(&message.encode_with(&properties), ROUTED, expected_bytes);
            }
        }
        trunk.usage.sizes.record(body.len() as u64);
        let credit_bytes = body.len() + envelope_bytes(filter_value) + MESSAGE_OVERHEAD_BYTES;
        (self.messages, self.credit_bytes) = (self.messages + 1, self.credit_bytes + credit_bytes);
    }

    /// Returns how many messages the entry has. `budget` is what the frame may still unpack.
    #[inline]
    fn add(
        &mut self,
        entry: Entry<'_>,
        expected_bytes: usize,
        budget: &mut usize,
        trunk: &mut Trunk,
    ) -> Result<u16, &'static str> {
        const TOO_LARGE: &str = "a message is larger than `max_message_size`";
        let limit = trunk.settings.max_message_bytes;
        match entry.content {
            Content::Message(body) if body.len() > limit => Err(TOO_LARGE),
            Content::Message(body) => {
                self.push(body, entry.filter_value, expected_bytes, trunk);
                Ok(1)
            }
            Content::Batch(batch) => {
                let unpacking =
                    if batch.compression == 0 { 0 } else { batch.unpacked_bytes as usize + UNPACKING_OVERHEAD_BYTES };
                // Each message gets a copy of the filter value.
                let cost = unpacking + usize::from(batch.count) * envelope_bytes(entry.filter_value);
                *budget = budget.checked_sub(cost).ok_or("the frame's batches are too large once unpacked")?;
                trunk.routed_bytes += cost / 64;
                let unpacked = batch.unpack().map_err(|_| "a batch cannot be unpacked")?;
                if messages_in(&unpacked).any(|body| body.len() > limit) {
                    return Err(TOO_LARGE);
                }
                let expected_bytes = expected_bytes + unpacked.len();
                messages_in(&unpacked).for_each(|body| self.push(body, entry.filter_value, expected_bytes, trunk));
                Ok(batch.count)
            }
        }
    }
}

impl Publisher {
    fn send(&mut self, batches_sent: &mut u64, trunk: &mut Trunk) {
        if self.open.sequences.is_empty() {
            return;
        }
        let OpenBatch { blocks, sequences, claimed, messages, credit_bytes } = std::mem::take(&mut self.open);
        *batches_sent += 1;
        trunk.unstored_bytes += BATCH_OVERHEAD_BYTES;
        let (receipt, blocks) =
            (Receipt { batch: *batches_sent, bytes: credit_bytes + BATCH_OVERHEAD_BYTES }, blocks.finish());
        self.unstored.insert(receipt.batch, SentBatch { sequences, messages, sent_at: trunk.now });
        for counter in [Counter::Published, Counter::PublishedWithConfirm, Counter::Routed] {
            trunk.usage.traffic[counter] += messages;
        }
        let request = match self.about.name.clone() {
            name if name.is_empty() => Request::Publish { receipt, blocks },
            name => Request::PublishOnce { receipt, blocks, producer: Box::new(Producer { name, sequences: claimed }) },
        };
        trunk.tell(self.stream, self.channel, request);
    }
}

impl Publishers {
    pub fn declare(
        &mut self,
        id: u8,
        name: &str,
        stream: &QueueDefinition,
        channels: &mut Channels,
        trunk: &mut Trunk,
    ) -> Result<(), Status> {
        check_name(name)?;
        let is_namesake =
            |other: &Publisher| !name.is_empty() && other.stream == stream.id && *other.about.name == *name;
        if self.all.contains_key(&id) || self.all.values().any(is_namesake) {
            return Err(Code::PreconditionFailed.because("the connection has a publisher with that id or name").into());
        }
        let channel = channels.open(Line::Publisher, id, trunk);
        trunk.tell(stream.id, channel, Request::WatchExistence);
        let about = PublisherDescription { id, stream: stream.name.clone(), name: name.into(), ..Default::default() };
        let (open, unstored) = Default::default();
        self.all.insert(id, Publisher { channel, stream: stream.id, about, open, unstored });
        Ok(())
    }

    /// What it has published is still stored, though no longer confirmed. Returns the name of its stream.
    pub fn remove(&mut self, id: u8, trunk: &mut Trunk) -> Option<Name> {
        let mut publisher = self.all.remove(&id)?;
        publisher.send(&mut self.batches_sent, trunk);
        trunk.tell(publisher.stream, publisher.channel, Request::Untap);
        Some(publisher.about.stream)
    }

    pub fn remove_all(&mut self, trunk: &mut Trunk) {
        while let Some(&id) = self.all.keys().next() {
            self.remove(id, trunk);
        }
    }

    /// Returns the stream's name if it had any.
    pub fn forsake(&mut self, stream: QueueId, trunk: &mut Trunk) -> Option<Name> {
        let ids: Vec<u8> = self.all.iter().filter(|(_, it)| it.stream == stream).map(|(id, _)| *id).collect();
        ids.into_iter().fold(None, |_, id| self.remove(id, trunk))
    }

    #[inline]
    pub fn publish(&mut self, id: u8, mut entries: Entries<'_>, trunk: &mut Trunk) {
        let Some(publisher) = self.all.get_mut(&id) else {
            let sequences: Vec<u64> = entries.map(|entry| entry.sequence).collect();
            return put_outcome(id, &sequences, Status::NoSuchPublisher, trunk);
        };
        let has_name = !publisher.about.name.is_empty();
        let mut budget = MAX_UNPACKED_BYTES.max(2 * trunk.settings.max_message_bytes);
        let (mut refused, mut reason) = (Vec::new(), "");
        while let Some(entry) = entries.next() {
            if publisher.open.credit_bytes >= FULL_BATCH_BYTES {
                publisher.send(&mut self.batches_sent, trunk);
            }
            let (credit_before, open) = (publisher.open.credit_bytes, &mut publisher.open);
            publisher.about.published += 1;
            // The stream compares only where a batch begins, so a repeat within one is left out here.
            if open.claimed.last().is_none_or(|(last, _)| *last < entry.sequence) {
                match open.add(entry, entries.bytes_left() + trunk.input_ahead_bytes, &mut budget, trunk) {
                    Ok(count) if has_name => open.claimed.push((entry.sequence, count)),
                    Ok(_) => {}
                    Err(why) => {
                        refused.push(entry.sequence);
                        reason = why;
                        continue;
                    }
                }
            }
            open.sequences.push(entry.sequence);
            open.credit_bytes += size_of::<u64>();
            trunk.unstored_bytes += open.credit_bytes - credit_before;
        }
        if !refused.is_empty() {
            let about = &mut publisher.about;
            if about.refused == 0 {
                tracing::warn!("publisher {id} of stream {:?} is refused entries: {reason}", about.stream);
            }
            about.refused += refused.len() as u64;
            put_outcome(id, &refused, Status::PreconditionFailed, trunk);
        }
    }

    pub fn send(&mut self, trunk: &mut Trunk) {
        self.all.values_mut().for_each(|publisher| publisher.send(&mut self.batches_sent, trunk));
    }

    /// Returns its stream, if the publisher has lost that.
    pub fn notify(
        &mut self,
        id: u8,
        to: ChannelId,
        notice: Notice,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Option<QueueId> {
        let publisher = self.all.get_mut(&id).filter(|publisher| publisher.channel == to)?;
        let Notice::Stored(receipt) = notice else { return Some(publisher.stream) };
        let SentBatch { sequences, messages, sent_at } = publisher.unstored.remove(&receipt.batch)?;
        publisher.about.confirmed += sequences.len() as u64;
        trunk.usage.traffic[Counter::Confirmed] += messages;
        trunk.usage.confirm_waits.push((cx.now.saturating_sub(sent_at), messages));
        put_outcome(id, &sequences, Status::Ok, trunk);
        None
    }

    /// Each publisher's.
    pub fn streams(&self) -> impl Iterator<Item = (QueueId, &Name)> {
        self.all.values().map(|publisher| (publisher.stream, &publisher.about.stream))
    }

    pub fn describe(&self) -> Vec<PublisherDescription> {
        self.all.values().map(|publisher| publisher.about.clone()).collect()
    }
}
