//! What operators see of a queue: its figures, and its messages where they lie.

use serde::{Deserialize, Serialize};

use super::groups::{first_from, numbers_in};
use super::reader::Reader;
use super::{Answer, ChannelId, ConsumerId, DIRECT, Mode, Notice, Outbox, Parcel, Phase, Queue, Turn, Wait};
use crate::Numbers;
use crate::traffic::{Counter, Flow};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Depth {
    pub ready: u64,
    pub unacked: u64,
    pub delayed: u64,
    /// Dead letters that their targets have yet to confirm.
    pub dead: u64,
    /// Of bodies. See [`super::sizes::Sizes::weigh`].
    pub ready_bytes: u64,
    pub unacked_bytes: u64,
}

impl std::ops::AddAssign for Depth {
    fn add_assign(&mut self, more: Self) {
        self.ready += more.ready;
        self.unacked += more.unacked;
        self.delayed += more.delayed;
        self.dead += more.dead;
        self.ready_bytes += more.ready_bytes;
        self.unacked_bytes += more.unacked_bytes;
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Figures {
    pub depth: Depth,
    pub consumers: u64,
    /// Of a queue with a single active consumer: that one's node, unless it is the queue's own, and its address there.
    pub active: Option<(Option<u64>, ChannelId, ConsumerId)>,
    pub flow: Option<Box<Flow>>,
}

pub(super) struct Browse {
    pub channel: ChannelId,
    pub from: u64,
    pub count: u64,
    pub borrows: bool,
}

impl Queue {
    pub fn is_leading(&self) -> bool {
        self.phase != Phase::Following
    }

    /// A follower knows only how many items are `live`, and takes them for the latest, and for ready.
    pub fn figures(&self, now_ms: u64, live: u64) -> Figures {
        let (ledger, contents) = (&self.ledger, &self.lead.contents);
        let mut depth = Depth { delayed: ledger.runs.len(), dead: ledger.dead.len(), ..Depth::default() };
        let measure = |(count, bytes), numbers: &Numbers| (count + numbers.len(), bytes + ledger.sizes.weigh(numbers));
        (depth.ready, depth.ready_bytes) = match &self.stream {
            Some(stream) => measure((0, 0), &stream.readable),
            None if self.phase == Phase::Following || self.mode == Mode::Copying => {
                let (count, end) = (live.saturating_sub(depth.delayed + depth.dead), self.last_batch.end);
                measure((0, 0), &numbers_in(end.saturating_sub(count)..end))
            }
            None => contents.lanes.values().map(|lane| &lane.ready).fold((0, 0), measure),
        };
        (depth.unacked, depth.unacked_bytes) = contents.held().fold((0, 0), measure);
        let active = self.consumers.active().map(|(channel, id)| {
            (self.visits.get(&channel.visit).map(|sender| sender.node), ChannelId { visit: DIRECT, ..channel }, id)
        });
        Figures { depth, consumers: self.consumers.len() as u64, active, flow: self.meter.read(now_ms) }
    }

    pub(super) fn count_deliveries(&mut self, notices: &[(ChannelId, Notice)]) {
        let traffic = &mut self.uncounted;
        for (_, notice) in notices {
            let (counter, parcels) = match notice {
                Notice::Deliveries(_, parcels) => (Counter::Delivered, &parcels[..]),
                Notice::Answer(Answer::Got { parcel, .. }) => (Counter::Got, std::slice::from_ref(parcel)),
                _ => {
                    traffic[Counter::GotNothing] += u64::from(matches!(notice, Notice::Answer(Answer::Empty)));
                    continue;
                }
            };
            for Parcel { messages, is_redelivered, .. } in parcels {
                traffic[counter] += u64::from(messages.block.count);
                traffic[Counter::Redelivered] += u64::from(messages.block.count) * u64::from(*is_redelivered);
            }
        }
        self.meter.add(self.now_ms, &std::mem::take(traffic));
    }

    pub(super) fn serve_browses(&mut self, turn: &Turn<'_>, outbox: &mut Outbox) -> Result<(), Wait> {
        while let Some(&Browse { channel, from, count, borrows }) = self.lead.pending.browses.front() {
            let lanes = self.lead.contents.lanes.values().map(|lane| (&lane.ready, lane.delivered_end));
            let sets = lanes.chain(self.stream.iter().map(|stream| (&stream.readable, 0)));
            let heads =
                sets.filter_map(|(ready, delivered_end)| Some((first_from(ready, from)?, ready, delivered_end)));
            let parcel = heads.min_by_key(|(first, ..)| *first).map(|(first, ready, delivered_end)| {
                let delivery_count = self.lead.returns.key_of(first).unwrap_or(0);
                let is_redelivered = first < delivered_end;
                let count = if is_redelivered { 1 } else { count.max(1) };
                let messages = Reader::default().take(first, ready, (count, usize::MAX), turn.shelf)?;
                Ok(Parcel { messages, is_redelivered, delivery_count })
            });
            let parcel = parcel.transpose()?;
            parcel
                .iter()
                .filter(|_| borrows)
                .for_each(|parcel| self.lead.contents.lend_unseen(channel, &parcel.messages));
            outbox.push((channel, Notice::Answer(Answer::Browsed(parcel))));
            self.lead.pending.browses.pop_front();
        }
        Ok(())
    }
}
