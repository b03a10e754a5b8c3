//! openraft's log and state machine, on a log in a store.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::rc::Rc;

use futures_util::{Stream, TryStreamExt};
use openraft::entry::RaftEntry;
use openraft::storage::{EntryResponder, IOFlushed, LogState, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf};
use openraft::{RaftLogReader, RaftSnapshotBuilder};
use segment_format::layout::checkpoint::LogState as StoredState;
use segment_format::layout::entry::Vote;
use segment_format::layout::record::Content;

use super::{Types, convert};
use crate::log::LogCore;
use crate::store::{Store, Ticket};

#[derive(Clone)]
pub struct Storage {
    pub store: Rc<Store>,
    pub log: Rc<LogCore>,
}

impl Storage {
    pub fn stage_vote(&self, vote: Vote) -> Ticket {
        let mut data = self.log.data.borrow_mut();
        // Set at once, so that no checkpoint misses a vote that it passes over in the journal. Early is safe.
        data.state.vote = Some(vote);
        data.reign = (vote.committed && vote.leader == self.store.options.raft_id).then_some(vote.term);
        data.has_followers = data.reign.is_some() && data.members().nodes.len() > 1;
        self.log.owner.wake();
        self.store.note(self.log.id, Content::Vote(vote))
    }

    pub fn truncate(&self, index: u64) {
        self.store.note(self.log.id, Content::Truncate { index });
        let mut data = self.log.data.borrow_mut();
        data.truncate(index);
        self.store.cache.borrow_mut().forget_from(self.log.id, data.appended_items_end());
    }
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(before) => before + 1,
            Bound::Unbounded => 0,
        };
        let data = self.log.data.borrow();
        Ok(data
            .entries_from(start)
            .take_while(|entry| range.contains(&entry.position.index))
            .map(convert::raft_entry)
            .collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.log.data.borrow().state.vote.map(convert::raft_vote))
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let data = self.log.data.borrow();
        let last_purged_log_id = data.purged.map(convert::log_id);
        Ok(LogState { last_log_id: data.last_logged.map(convert::log_id).max(last_purged_log_id), last_purged_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.store.journal.sync(self.stage_vote(convert::stored_vote(vote))).await;
        Ok(())
    }

    async fn append<I: IntoIterator<Item = EntryOf<Types>>>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        for entry in entries {
            let next_item = self.log.data.borrow().appended_items_end();
            let (entry, blocks) = convert::stored_entry(entry, next_item);
            self.store.append(&self.log, entry, &blocks, true);
        }
        let log = self.log.clone();
        self.store.journal.when_synced(move || {
            flushed.io_completed(Ok(()));
            // Where other voters have committed an entry first, it was only this sync that the owner waited for.
            if log.data.borrow().awaits_only_sync() {
                log.owner.wake();
            }
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.truncate(last.map_or(0, |last| last.index + 1));
        Ok(())
    }

    /// Only hides entries from Raft. On disk they go when their journal file does, and their items when released.
    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        self.log.data.borrow_mut().purge(convert::position(&through));
        Ok(())
    }
}

/// Passes commits on to the log, whose owner is the real state machine and applies them in its own task.
pub struct Committer {
    storage: Storage,
    applied: SnapshotMetaOf<Types>,
    snapshot: Option<SnapshotMetaOf<Types>>,
}

/// The state that came from the leader. A snapshot of our own is only a position: its state is read when it is sent.
pub type Received = Option<Box<StoredState>>;

impl Committer {
    pub fn new(storage: Storage) -> Self {
        let applied = convert::snapshot_meta(&storage.log.data.borrow().state);
        Self { storage, snapshot: applied.last_log_id.map(|_| applied.clone()), applied }
    }

    fn commit_through(&self, index: u64) {
        let mut data = self.storage.log.data.borrow_mut();
        data.commit_end = data.commit_end.max(index + 1);
    }
}

impl RaftStateMachine<Types> for Committer {
    type SnapshotData = Received;
    type SnapshotBuilder = SnapshotPosition;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            if let Some(membership) = entry.get_membership() {
                self.applied.last_membership = StoredMembershipOf::<Types>::new(Some(entry.log_id), membership);
            }
            self.commit_through(entry.log_id.index);
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        self.storage.log.owner.wake();
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotPosition {
        SnapshotPosition(self.snapshot.insert(self.applied.clone()).clone())
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, state: Received) -> io::Result<()> {
        let Storage { store, log } = &self.storage;
        if let Some(position) = meta.last_log_id.as_ref().map(convert::position) {
            let has_it = {
                let data = log.data.borrow();
                data.state.applied >= Some(position)
                    || data.agreed_with(position).is_some_and(|own| own.position == position)
            };
            match state.filter(|_| !has_it) {
                Some(state) => store.install(log, *state).await,
                None => {
                    self.commit_through(position.index);
                    log.owner.wake();
                }
            }
        }
        (self.applied, self.snapshot) = (meta.clone(), Some(meta.clone()));
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Received>>> {
        Ok(self.snapshot.clone().map(|meta| SnapshotOf::<Types, Received> { meta, snapshot: None }))
    }
}

pub struct SnapshotPosition(SnapshotMetaOf<Types>);

impl RaftSnapshotBuilder<Types> for SnapshotPosition {
    type SnapshotData = Received;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Received>> {
        Ok(SnapshotOf::<Types, Received> { meta: self.0.clone(), snapshot: None })
    }
}
