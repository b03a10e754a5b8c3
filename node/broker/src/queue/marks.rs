//! What a stream remembers by name: how far each producer has published, and the offsets that consumers have stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use super::{Answer, ChannelId, Mode, Notice, Outbox, Queue};
use crate::message::{MessageBlock, Messages};
use crate::{Code, Name};

/// Of producers, and again of consumers. Past it, the one that has been silent longest is forgotten.
pub const MAX_MARKS: usize = 10_000;
pub const MAX_MARK_NAME_BYTES: usize = 255;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Mark {
    value: u64,
    /// Where the stream ended then. A copy that has less must not have the mark.
    end: u64,
    time_ms: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Marks(BTreeMap<Name, Mark>);

impl Marks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn extend(&mut self, later: &Self) {
        self.0.extend(later.0.iter().map(|(name, mark)| (name.clone(), *mark)));
        if let Some(last) = self.0.len().checked_sub(MAX_MARKS + 1) {
            let mut by_age: Vec<_> = self.0.iter().map(|(name, mark)| (mark.time_ms, mark.end, name.clone())).collect();
            by_age.select_nth_unstable(last);
            by_age[..=last].iter().for_each(|(.., name)| _ = self.0.remove(name));
        }
    }

    pub fn take_below(&mut self, end: u64) -> Self {
        Self(self.0.extract_if(.., |_, mark| mark.end <= end).collect())
    }
}

/// Who a publish is from, if it is to be stored only once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub name: Name,
    /// In rising order, each with the number of messages that share it.
    pub sequences: Vec<(u64, u16)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WhichMarks {
    Sequence(Name),
    Offset(Name),
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FoundMarks {
    pub sequences: BTreeMap<Name, u64>,
    pub offsets: BTreeMap<Name, u64>,
}

pub struct MarkQuery {
    pub channel: ChannelId,
    which: WhichMarks,
    /// It waits until this many publishes have been admitted, which are those that came before it.
    after: u64,
}

impl Queue {
    /// Oldest first: what is committed, what is on its way, and the next entry.
    fn ledgers(&self) -> impl DoubleEndedIterator<Item = &Ledger> {
        let in_flight = self.lead.pending.in_flight.iter().map(|entry| &entry.changes);
        [&self.ledger].into_iter().chain(in_flight).chain([&self.lead.draft.changes])
    }

    fn latest(&self, marks: fn(&Ledger) -> &Marks, name: &str) -> Option<u64> {
        self.ledgers().rev().find_map(|ledger| Some(marks(ledger).0.get(name)?.value))
    }

    /// Leaves out the messages that the stream has already, and notes how far the others go.
    pub(super) fn without_repeats(&mut self, producer: &Producer, blocks: &[MessageBlock]) -> Vec<MessageBlock> {
        let last = self.latest(|ledger| &ledger.sequences, &producer.name);
        let (repeats, new) = producer.sequences.split_at(producer.sequences.partition_point(|it| Some(it.0) <= last));
        let mut skipped: u64 = repeats.iter().map(|(_, count)| u64::from(*count)).sum();
        let mut kept = Vec::with_capacity(blocks.len());
        for block in blocks {
            let mut rest = Messages::new(0, 0, block.clone());
            if skipped > 0 {
                skipped -= u64::from(rest.take_front(skipped, usize::MAX).block.count);
            }
            kept.extend((rest.block.count > 0).then_some(rest.block));
        }
        if let Some(&(value, _)) = new.last() {
            let draft = &mut self.lead.draft;
            let end = draft.numbers.end + kept.iter().map(|block| u64::from(block.count)).sum::<u64>();
            draft.changes.sequences.0.insert(producer.name.clone(), Mark { value, end, time_ms: self.now_ms });
            draft.must_log_changes = true;
        }
        kept
    }

    /// Both kinds of request write an entry, which a copy and a site that has handed over may not.
    fn takes_marks(&self, channel: ChannelId, outbox: &mut Outbox) -> bool {
        let takes_them = self.stream.is_some() && self.mode != Mode::Copying && !self.lead.is_closed;
        if !takes_them {
            let refusal = Code::PreconditionFailed.because("only a stream that serves clients keeps offsets");
            outbox.push((channel, Notice::Answer(Answer::Refused(refusal))));
        }
        takes_them
    }

    pub(super) fn store_offset(&mut self, channel: ChannelId, name: Name, value: u64, outbox: &mut Outbox) {
        if self.takes_marks(channel, outbox) {
            self.lead.pending.offsets.push((channel, name, value));
        }
    }

    pub(super) fn query_marks(&mut self, channel: ChannelId, which: WhichMarks, outbox: &mut Outbox) {
        if self.takes_marks(channel, outbox) {
            let pending = &mut self.lead.pending;
            let ahead = if matches!(which, WhichMarks::Sequence(_)) { pending.unproposed.len() as u64 } else { 0 };
            pending.mark_queries.push(MarkQuery { channel, which, after: pending.admitted + ahead });
        }
    }

    /// An answer waits for an entry of its own. A leader that has been replaced cannot commit one, and its outdated
    /// sequence would have a producer's new messages taken for repeats.
    pub(super) fn settle_marks(&mut self, notices: &mut Outbox) {
        let (pending, draft, earlier) = (&mut self.lead.pending, &mut self.lead.draft, notices.len());
        for (channel, name, value) in pending.offsets.drain(..) {
            draft.changes.offsets.0.insert(name, Mark { value, end: self.last_batch.end, time_ms: self.now_ms });
            notices.push((channel, Notice::Answer(Answer::Done)));
        }
        let admitted = pending.admitted;
        for query in pending.mark_queries.extract_if(.., |query| query.after <= admitted).collect::<Vec<_>>() {
            notices.push((query.channel, Notice::Answer(Answer::Marks(Box::new(self.find_marks(query.which))))));
        }
        self.lead.draft.must_log_changes |= notices.len() > earlier;
    }

    fn find_marks(&self, which: WhichMarks) -> FoundMarks {
        let one = |marks, name: Name| self.latest(marks, &name).map(|value| (name, value)).into_iter().collect();
        let all = |marks: fn(&Ledger) -> &Marks| {
            self.ledgers().flat_map(|ledger| &marks(ledger).0).map(|(name, mark)| (name.clone(), mark.value)).collect()
        };
        match which {
            WhichMarks::Sequence(name) => FoundMarks { sequences: one(|it| &it.sequences, name), ..Default::default() },
            WhichMarks::Offset(name) => FoundMarks { offsets: one(|it| &it.offsets, name), ..Default::default() },
            WhichMarks::All => FoundMarks { sequences: all(|it| &it.sequences), offsets: all(|it| &it.offsets) },
        }
    }
}
