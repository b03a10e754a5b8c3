//! A session's unsettled deliveries, and what their outcomes mean to a queue.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use leveret_broker::message::amqp10::{Datum, Items, put};
use leveret_broker::metadata::QueueId;
use leveret_broker::queue::{ChannelId, Request, Settlement, push_range};
use leveret_broker::traffic::{Counter, Traffic};

use super::Fault;
use super::fault::INVALID_FIELD;
use super::frame::{self, ACCEPTED, DISPOSITION, MODIFIED, NAMES, RECEIVED, REJECTED, RELEASED};
use super::transfers::Transfers;
use crate::trunk::Trunk;
use crate::unacked::{Deadline, REMEMBERED_QUEUES, Run, Source, Unacked, VOID};

/// Nothing more is delivered while a session has this many runs of unsettled deliveries.
const MAX_RUNS: usize = 1 << 20;
const MAX_ANNOTATION_BYTES: usize = 16 << 10;

type Ranges = fn(&mut Settlement) -> &mut Vec<Range<u64>>;

#[derive(Default)]
pub struct Settling {
    pub unacked: Unacked,
    pub unsent: BTreeMap<Source, Settlement>,
    /// The queues of links that are gone, whose outcomes the session's end waits for too.
    pub left: VecDeque<QueueId>,
}

fn annotations_of(map: Datum<'_>) -> Result<Option<Bytes>, Fault> {
    let (Datum::Map(entries), mut encoded) = (map, Vec::new()) else { return Ok(None) };
    put(&mut encoded, map);
    let is_own = |(key, _): (Datum<'_>, _)| key.text().is_some_and(|name| name.starts_with(b"x-"));
    if encoded.len() > MAX_ANNOTATION_BYTES || !entries.pairs().all(is_own) {
        let rule =
            format!("an outcome's annotations must begin with x-, and take {MAX_ANNOTATION_BYTES} bytes at most");
        return Err(Fault::new(INVALID_FIELD, rule));
    }
    Ok((!entries.is_empty()).then(|| encoded.into()))
}

impl Settling {
    pub fn has_room(&self) -> bool {
        self.unacked.run_count() < MAX_RUNS
    }

    /// With no `last_tag` they need no outcome, and are settled now.
    pub fn delivered(&mut self, source: Source, numbers: Range<u64>, last_tag: Option<u64>) {
        match last_tag {
            Some(last_tag) => self.unacked.add(Run { last_tag, source, numbers, deadline: Deadline::NEVER }),
            None => push_range(&mut self.unsent.entry(source).or_default().removed, numbers),
        }
    }

    #[inline]
    pub fn dispose(
        &mut self,
        disposition: Items<'_>,
        transfers: &Transfers,
        from: ChannelId,
        traffic: &mut Traffic,
        trunk: &mut Trunk,
    ) -> Result<(), Fault> {
        let [is_receiver, first, last, settled, state] = disposition.fields();
        let first = first.to().ok_or_else(|| Fault::missing("first"))?;
        let (last, outcome) = (last.to().unwrap_or(first), state.described(NAMES));
        let (ranges, annotations): (Ranges, _) = match outcome {
            // The node has settled the client's own deliveries by the time that it says anything of them.
            _ if !is_receiver.is_true() => return Ok(()),
            Some((ACCEPTED, _)) => (|it| &mut it.removed, None),
            Some((REJECTED, _)) => (|it| &mut it.rejected, None),
            Some((MODIFIED, fields)) => {
                let [failed, undeliverable, annotations] = fields.items().fields();
                let ranges: Ranges = match (undeliverable.is_true(), failed.is_true()) {
                    (true, _) => |it| &mut it.rejected,
                    (false, true) => |it| &mut it.failed,
                    (false, false) => |it| &mut it.released,
                };
                (ranges, annotations_of(annotations)?)
            }
            None | Some((RECEIVED, _)) if !settled.is_true() => return Ok(()),
            None | Some((RECEIVED | RELEASED, _)) => (|it| &mut it.released, None),
            Some(_) => return Err(Fault::new(INVALID_FIELD, "a disposition has a state that is no outcome")),
        };
        if annotations.is_some() {
            self.send(from, trunk);
        }
        self.unacked.settle_range(transfers.tags(first, last), |run| {
            traffic[Counter::Acked] += if let Some((ACCEPTED, _)) = outcome { run.len() } else { 0 };
            let settlement = self.unsent.entry(run.source).or_default();
            settlement.annotations.clone_from(&annotations);
            push_range(ranges(settlement), run.numbers);
        });
        if annotations.is_some() {
            self.send(from, trunk);
        }
        if !settled.is_true() {
            frame::put(trunk.output.open(), from.number, DISPOSITION, |it| {
                _ = it.put(false).put(first).put(last).put(true).put(state)
            });
        }
        Ok(())
    }

    pub fn remember(&mut self, queue: QueueId) {
        self.left.push_front(queue);
        self.left.truncate(REMEMBERED_QUEUES);
    }

    pub fn release(&mut self, source: Source, undelivered: impl Iterator<Item = Range<u64>>) {
        for numbers in self.unacked.take_all_of(source).map(|run| run.numbers).chain(undelivered) {
            push_range(&mut self.unsent.entry(source).or_default().released, numbers);
        }
    }

    pub fn send(&mut self, from: ChannelId, trunk: &mut Trunk) {
        while let Some(((queue, consumer), settlement)) = self.unsent.pop_first() {
            if queue != VOID {
                trunk.tell(queue, from, Request::Settle(consumer, settlement));
            }
        }
    }
}
