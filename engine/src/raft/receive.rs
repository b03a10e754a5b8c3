//! Answering the other replicas.

use std::rc::Rc;
use std::time::Duration;

use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, VoteRequest};
use openraft::type_config::alias::SnapshotOf;
use segment_format::layout::checkpoint::LogState;
use segment_format::layout::entry::{Position, Vote};

use super::storage::Received;
use super::{Call, Group, Reply, Types, convert};
use crate::seam;

/// A replica that is not whole holds its answer this long at most; the leader then asks again.
const LONGEST_HOLD: Duration = Duration::from_secs(4);

impl Group {
    /// Calls take effect in the order they come, though their replies may not.
    pub fn receive(self: &Rc<Self>, from: u64, call: Call, respond: impl FnOnce(Reply) + 'static) {
        let group = self.clone();
        seam::spawn(async move { respond(group.answer(from, call).await.unwrap_or(Reply::Unavailable)) });
    }

    async fn answer(self: &Rc<Self>, from: u64, call: Call) -> Option<Reply> {
        if self.instance.has_ended() || !call.is_sane() {
            return None;
        }
        // Only releases may use a full disk's reserve.
        let has_no_room = self.store.is_starved() && call.item_bytes() > 0;
        let may_have_forgotten = self.log.data.borrow().state.is_in_doubt;
        match call {
            Call::Poll(standing) => {
                self.learn_from(from, &standing);
                Some(Reply::Standing(Box::new(self.standing())))
            }
            Call::Urge { is_heir } => {
                self.urge(is_heir);
                Some(Reply::Done)
            }
            Call::Fetch { numbers, witness } => Box::pin(self.serve_items(numbers, witness)).await,
            _ if may_have_forgotten || has_no_room || self.is_installing.get() || self.store.journal.is_hanging() => {
                None
            }
            Call::Vote { vote, last } => self.vote_for(vote, last).await,
            Call::Install { vote, state } => Box::pin(self.install(vote, state)).await,
            Call::Append { vote, previous, entries, commit } => {
                let request = AppendEntriesRequest::<Types> {
                    vote: convert::raft_vote(vote),
                    prev_log_id: previous.map(convert::log_id),
                    entries: entries.into_iter().map(convert::received_entry).collect(),
                    leader_commit: commit.map(convert::log_id),
                };
                let raft = self.wake().await.filter(|_| !self.is_installing.get())?;
                match raft.append_entries(request).await.ok()? {
                    AppendEntriesResponse::Success => {
                        self.disowned.take();
                        self.done_once_whole().await
                    }
                    AppendEntriesResponse::Conflict => Some(Reply::Conflict),
                    AppendEntriesResponse::HigherVote(vote) => Some(Reply::Outvoted(convert::stored_vote(&vote))),
                    AppendEntriesResponse::PartialSuccess(_) => None,
                }
            }
        }
    }

    /// A replica counts towards a majority only while it has every live item.
    async fn done_once_whole(&self) -> Option<Reply> {
        let is_whole = || self.log.data.borrow().state.missing.is_empty().then_some(Reply::Done);
        match is_whole() {
            None => seam::timeout_at(seam::now() + LONGEST_HOLD, self.mended.until(is_whole)).await,
            done => done,
        }
    }

    async fn vote_for(self: &Rc<Self>, vote: Vote, last: Option<Position>) -> Option<Reply> {
        if last < self.standing().floor {
            return None;
        }
        // The candidate has polled for a live leader already. This flag sets openraft's endless lease aside.
        let (vote, last_log_id) = (convert::raft_vote(vote), last.map(convert::log_id));
        let request = VoteRequest::<Types> { vote, last_log_id, leadership_transfer: true };
        let response = self.wake().await?.vote(request).await.ok()?;
        let (vote, last) = (convert::stored_vote(&response.vote), response.last_log_id.as_ref().map(convert::position));
        Some(Reply::Voted { vote, is_granted: response.vote_granted, last })
    }

    async fn install(self: &Rc<Self>, vote: Vote, state: Box<LogState>) -> Option<Reply> {
        let raft = self.wake().await.filter(|_| !self.is_installing.replace(true))?;
        let snapshot = SnapshotOf::<Types, Received> { meta: convert::snapshot_meta(&state), snapshot: Some(state) };
        let response = raft.install_full_snapshot(convert::raft_vote(vote), snapshot).await;
        self.is_installing.set(false);
        match convert::stored_vote(&response.ok()?.vote) {
            higher if higher > vote => Some(Reply::Outvoted(higher)),
            _ => self.done_once_whole().await,
        }
    }
}
