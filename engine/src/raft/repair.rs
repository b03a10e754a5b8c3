//! Fetching missing items from any replica that has them, with or without a leader.
//!
//! This is also how a new or far-behind replica gets its items: it installs a state, and finds them missing.

use std::rc::Rc;
use std::time::Duration;

use segment_format::layout::entry::Position;
use segment_format::layout::{Numbers, numbers_in};

use super::{Call, Group, Reply};
use crate::seam::{self, Instant};
use crate::store::ItemReader;

const FULL_REPLY_BYTES: usize = 8 << 20;
const MAX_ASKED_ITEMS: u64 = 1 << 20;
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// Items that were never committed go away once the others have elected a leader, and then nothing was lost.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

enum Round {
    GotSome,
    /// Every other replica says that it lacks these.
    Nowhere(Numbers),
}

impl Group {
    pub(crate) fn begin_repair(self: &Rc<Self>) {
        if !self.is_repairing.replace(true) {
            seam::spawn(self.clone().repair());
        }
    }

    async fn repair(self: Rc<Self>) {
        let mut nowhere: Option<(Instant, Numbers)> = None;
        while !self.log.data.borrow().state.missing.is_empty() && !self.instance.has_ended() {
            // One repair at a time on a shard bounds its memory, and leaves the disk to clients in between.
            let turn = self.store.repairs.lock().await;
            let round = self.fetch_some().await;
            drop(turn);
            match (round, nowhere.take()) {
                (Round::GotSome, _) => continue,
                (Round::Nowhere(numbers), _) if numbers.is_empty() => {}
                (Round::Nowhere(numbers), Some((since, before))) if !numbers.is_disjoint(&before) => {
                    if seam::now() - since < GIVE_UP_AFTER {
                        nowhere = Some((since, numbers & before));
                    } else {
                        self.store.give_up_items(&self.log, numbers & before, None).await;
                        let data = &mut *self.log.data.borrow_mut();
                        data.state.missing = &data.state.missing & data.needed();
                    }
                }
                (Round::Nowhere(numbers), _) => nowhere = Some((seam::now(), numbers)),
            }
            self.mended.wake();
            seam::sleep(RETRY_AFTER).await;
        }
        self.is_repairing.set(false);
        self.mended.wake();
        self.look_around();
    }

    async fn fetch_some(&self) -> Round {
        let (mut asked, witness, voids, leader) = {
            let data = self.log.data.borrow();
            let (mut asked, leader) = (data.state.missing.clone(), data.state.vote.map(|vote| vote.leader));
            asked.remove_range(asked.select(MAX_ASKED_ITEMS).unwrap_or(u64::MAX)..);
            let first = asked.min().filter(|first| *first >= data.state.next_item);
            let holder = first.and_then(|first| data.unapplied().find(|entry| entry.items.end > first));
            // The earliest witness, because the more replicas have it, the more can answer.
            asked.remove_range(holder.map_or(data.state.next_item, |entry| entry.items.end)..);
            (asked, holder.map(|entry| entry.position).or(data.state.applied), data.voids(), leader)
        };
        let (mut others, members) = (self.others(), self.members().nodes);
        // Followers first, since the leader has clients to serve.
        others.sort_by_key(|node| Some(*node) == leader);
        let numbers = asked.clone();
        for node in others {
            let call = self.call(node, Call::Fetch { numbers: numbers.clone(), witness: witness.unwrap_or_default() });
            let Some(Ok(Reply::Items { mut blocks, mut released, lacking })) =
                seam::timeout_at(seam::now() + FETCH_TIMEOUT, call).await
            else {
                if members.contains(&node) {
                    asked.clear();
                }
                continue;
            };
            asked &= lacking;
            released &= &numbers;
            released.remove_range(self.log.data.borrow().void_since(voids)..);
            blocks.retain(|block| block.is_sane() && numbers.range_cardinality(block.header.numbers()) > 0);
            if !blocks.is_empty() || !released.is_empty() {
                self.log.data.borrow_mut().forgo(&released);
                let blocks = blocks.into_iter().flat_map(|block| block.live_parts(&numbers)).collect();
                if let Err(error) = self.store.mend(&self.log, blocks, voids).await {
                    tracing::warn!("the repair of {} is put off: {error}", self.label());
                    return Round::Nowhere(Numbers::new());
                }
                return Round::GotSome;
            }
        }
        Round::Nowhere(asked)
    }

    pub(super) async fn serve_items(&self, asked: Numbers, witness: Position) -> Option<Reply> {
        let mut reader = ItemReader::new(self.store.clone(), self.log.clone());
        // Beyond this, the same numbers may stand for other items than the caller means.
        let (trusted_end, untold_end, needed) = {
            let data = self.log.data.borrow();
            let trusted_end = data.agreed_with(witness).map_or(data.state.next_item, |entry| entry.items.end);
            let is_other_history =
                data.unapplied().any(|entry| entry.position.index == witness.index && entry.position != witness);
            (trusted_end, if is_other_history { trusted_end } else { data.appended_items_end() }, data.needed())
        };
        let trusted = &asked & numbers_in(asked.min()?..trusted_end.min(asked.max()?.saturating_add(1)));
        let mut wanted = &trusted & &needed;
        let (mut blocks, mut bytes) = (Vec::new(), 0);
        while let Some(number) = wanted.min().filter(|_| bytes < FULL_REPLY_BYTES) {
            match reader.block(number).await {
                Some(block) => {
                    wanted.remove_range(..block.header.numbers().end);
                    bytes += block.payload.len();
                    blocks.push(block);
                }
                None => {
                    let data = self.log.data.borrow();
                    wanted.remove(number);
                    wanted -= &data.state.missing;
                    wanted -= &data.lost;
                }
            }
        }
        let data = self.log.data.borrow();
        let mut lacking = asked;
        lacking.remove_range(..untold_end);
        lacking |= &trusted & (&data.state.missing | &data.lost);
        (!reader.is_outdated()).then(|| Reply::Items { blocks, released: trusted - needed, lacking })
    }
}
