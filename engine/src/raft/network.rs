//! The leader's side of replication: openraft's network, on the shard's peer connections.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::{Either, select};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendError, StreamAppendResult, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use segment_format::layout::block::Block;
use segment_format::layout::checkpoint::LogState;
use segment_format::layout::entry::{Entry, Position};
use segment_format::layout::numbers_in;

use super::storage::Received;
use super::{Call, Group, Reply, Types, convert};
use crate::seam::{self, Instant, Sleep};
use crate::store::ItemReader;

/// A call takes no more entries once it has this much.
const FULL_CALL_BYTES: usize = 1 << 20;
/// What may be on its way to one follower of one log.
const WINDOW_BYTES: usize = 8 << 20;
const WINDOW_CALLS: usize = 256;
/// A follower that is up and stores nothing for this long must not keep the leader from dropping entries.
const APPEND_TIMEOUT: Duration = Duration::from_secs(5);
const INSTALL_TIMEOUT: Duration = Duration::from_secs(30);
/// News of a commit waits this long for an entry to ride along with.
const COMMIT_DELAY: Duration = Duration::from_millis(20);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(10);

pub struct Network(pub Rc<Group>);

pub struct Follower {
    group: Rc<Group>,
    node: u64,
}

fn unreachable() -> Unreachable<Types> {
    Unreachable::from_string("the replica cannot be reached")
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Follower;

    async fn new_client(&mut self, node: u64, _: &EmptyNode) -> Follower {
        Follower { group: self.0.clone(), node }
    }
}

impl Group {
    pub(super) fn call(&self, node: u64, call: Call) -> oneshot::Receiver<Reply> {
        self.options.peers.call(node, self.log.id, call)
    }
}

struct Sent {
    reply: oneshot::Receiver<Reply>,
    previous: Option<Position>,
    last: Option<Position>,
    bytes: usize,
    at: Instant,
}

/// The calls of one replication session that have had no reply yet.
#[derive(Default)]
struct Window {
    sent: RefCell<VecDeque<Sent>>,
    bytes: Cell<usize>,
}

impl Follower {
    async fn send_all(
        &self,
        mut requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
        window: &Window,
    ) -> Option<()> {
        let mut reader = ItemReader::new(self.group.store.clone(), self.group.log.clone());
        let mut is_first = true;
        while let Some(mut request) = requests.next().await {
            let may_wait = !std::mem::take(&mut is_first) && !self.group.options.is_read_everywhere;
            let deadline = seam::now() + COMMIT_DELAY;
            let mut is_last = false;
            while may_wait && !is_last && request.entries.is_empty() {
                match seam::timeout_at(deadline, requests.next()).await {
                    Some(Some(later)) => request = later,
                    Some(None) => is_last = true,
                    None => break,
                }
            }
            self.send(request, &mut reader, window).await?;
            if is_last {
                break;
            }
        }
        Some(())
    }

    async fn send(&self, request: AppendEntriesRequest<Types>, reader: &mut ItemReader, window: &Window) -> Option<()> {
        let (group, vote) = (&self.group, convert::stored_vote(&request.vote));
        let commit = request.leader_commit.as_ref().map(convert::position);
        let mut previous = request.prev_log_id.as_ref().map(convert::position);
        let mut rest = request.entries.into_iter().peekable();
        loop {
            // Each reply polls this again.
            let has_room = || {
                let bytes = window.bytes.get();
                window.sent.borrow().len() < WINDOW_CALLS
                    && (bytes == 0 || bytes < WINDOW_BYTES && !group.options.peers.is_busy(self.node))
            };
            poll_fn(|_| if has_room() { Poll::Ready(()) } else { Poll::Pending }).await;
            let is_dropped = rest.peek().is_some_and(|next| next.log_id.index < group.kept_from.get());
            if is_dropped || !group.is_up(self.node) {
                return None;
            }
            let (mut entries, mut bytes) = (Vec::new(), 0);
            while let Some(entry) = rest.next_if(|_| bytes < FULL_CALL_BYTES) {
                let (entry, _) = convert::stored_entry(entry, 0);
                let blocks = self.blocks_of(&entry, reader).await?;
                bytes += entry.command.len() + blocks.iter().map(|block| block.payload.len()).sum::<usize>();
                entries.push((Rc::unwrap_or_clone(entry), blocks));
            }
            let last = entries.last().map(|(entry, _)| entry.position).or(previous);
            let reply = group.call(self.node, Call::Append { vote, previous, entries, commit });
            window.sent.borrow_mut().push_back(Sent { reply, previous, last, bytes, at: seam::now() });
            window.bytes.update(|sent| sent + bytes);
            previous = last;
            if rest.peek().is_none() {
                return Some(());
            }
        }
    }

    /// The blocks with those of the entry's items that are still needed. `None` if some are missing here.
    async fn blocks_of(&self, entry: &Entry, reader: &mut ItemReader) -> Option<Vec<Block>> {
        let (mut blocks, mut from, mut has_failed) = (Vec::new(), entry.items.start, false);
        let next_needed = |from| self.group.log.data.borrow().next_to_send(entry, from);
        while let Some(number) = next_needed(from) {
            match reader.block(number).await {
                Some(block) => {
                    // Repaired and compacted blocks may overlap the ones in memory.
                    let parts = block.live_parts(&numbers_in(from..entry.items.end));
                    (from, has_failed) = (parts.last()?.header.numbers().end, false);
                    blocks.extend(parts);
                }
                None if next_needed(from) != Some(number) => {}
                None if std::mem::replace(&mut has_failed, true) => return None,
                None => {}
            }
        }
        (!reader.is_outdated()).then_some(blocks)
    }

    fn poll_reply(
        &self,
        window: &Window,
        timer: &mut Option<Sleep>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<StreamAppendResult<Types>>> {
        let mut sent = window.sent.borrow_mut();
        let Some(oldest) = sent.front_mut() else { return Poll::Pending };
        let Poll::Ready(reply) = oldest.reply.poll_unpin(cx) else {
            // The timer is set again only when it has run out, not for each call.
            loop {
                let deadline = oldest.at + APPEND_TIMEOUT;
                ready!(Pin::new(timer.get_or_insert_with(|| seam::sleep_until(deadline))).poll(cx));
                *timer = None;
                if deadline <= seam::now() {
                    return Poll::Ready(None);
                }
            }
        };
        let (previous, last, bytes) = (oldest.previous, oldest.last, oldest.bytes);
        sent.pop_front();
        window.bytes.update(|sent| sent - bytes);
        let mut matched = self.group.matched.borrow_mut();
        Poll::Ready(match (reply, previous) {
            (Ok(Reply::Done), _) => {
                let known = matched.entry(self.node).or_default();
                *known = (*known).max(last.map_or(0, |last| last.index));
                Some(Ok(last.map(convert::log_id)))
            }
            (Ok(Reply::Conflict), Some(previous)) => {
                matched.remove(&self.node);
                Some(Err(StreamAppendError::Conflict(convert::log_id(previous))))
            }
            (Ok(Reply::Outvoted(vote)), _) => Some(Err(StreamAppendError::HigherVote(convert::raft_vote(vote)))),
            _ => None,
        })
    }

    fn replicate<'s>(
        &'s self,
        requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin + 's,
    ) -> impl Stream<Item = Result<StreamAppendResult<Types>, RPCError<Types>>> + 's {
        let (window, mut timer) = (Rc::<Window>::default(), None);
        let filled = window.clone();
        let mut sending = Some(Box::pin(async move { self.send_all(requests, &filled).await }));
        let (mut has_failed, mut has_ended) = (false, false);
        stream::poll_fn(move |cx| {
            if let Some(Poll::Ready(outcome)) = sending.as_mut().map(|sending| sending.poll_unpin(cx)) {
                (sending, has_failed) = (None, outcome.is_none());
            }
            let result = match sending.is_none() && window.sent.borrow().is_empty() {
                true if has_ended || !has_failed => return Poll::Ready(None),
                true => None,
                false => ready!(self.poll_reply(&window, &mut timer, cx)),
            };
            // openraft reads a heartbeat's results to their end, so a failure must be the last.
            if result.is_none() {
                (sending, has_ended) = (None, true);
                window.sent.take();
            }
            Poll::Ready(Some(result.ok_or_else(|| unreachable().into())))
        })
    }

    /// The log as its owner has it, once that is at least as far as `position`.
    async fn applied_state(&self, position: Option<Position>) -> LogState {
        let log = &self.group.log;
        while log.data.borrow().state.applied < position {
            seam::sleep(LOOK_AGAIN_AFTER).await;
        }
        let LogState { applied, members, time_ms, next_item, last_batch, live, snapshot, .. } = log.capture(0);
        LogState { applied, members, time_ms, next_item, last_batch, live, snapshot, ..LogState::default() }
    }
}

impl RaftNetworkV2<Types> for Follower {
    type SnapshotData = Received;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let (mut results, mut last) = (pin!(self.replicate(stream::iter([request]))), Ok(None));
        while let Some(result) = results.next().await.filter(|_| last.is_ok()) {
            last = result?;
        }
        Ok(last.into())
    }

    fn stream_append<'s, S: Stream<Item = AppendEntriesRequest<Types>> + Unpin + 'static>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<StreamAppendResult<Types>, RPCError<Types>>>, RPCError<Types>>> {
        Box::pin(async move { Ok(Box::pin(self.replicate(requests)) as BoxStream<'s, _>) })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = (convert::stored_vote(&request.vote), request.last_log_id.as_ref().map(convert::position));
        match self.group.call(self.node, Call::Vote { vote, last }).await {
            Ok(Reply::Voted { vote, is_granted, last }) => {
                Ok(VoteResponse::new(convert::raft_vote(vote), last.map(convert::log_id), is_granted))
            }
            _ => Err(unreachable().into()),
        }
    }

    /// Sends the latest state, which may be past `snapshot`. The follower passes over the entries in between.
    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Received>,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let (group, own_vote) = (&self.group, convert::stored_vote(&vote));
        let install = async {
            if !group.is_up(self.node) {
                return None;
            }
            let state = Box::new(self.applied_state(snapshot.meta.last_log_id.as_ref().map(convert::position)).await);
            let index = state.applied.filter(|_| group.log.data.borrow().state.vote == Some(own_vote))?.index;
            match group.call(self.node, Call::Install { vote: own_vote, state }).await.ok()? {
                Reply::Done => {
                    group.matched.borrow_mut().insert(self.node, index);
                    Some(vote)
                }
                Reply::Outvoted(higher) => Some(convert::raft_vote(higher)),
                _ => None,
            }
        };
        match select(pin!(cancel), pin!(seam::timeout_at(seam::now() + INSTALL_TIMEOUT, install))).await {
            Either::Left((closed, _)) => Err(closed.into()),
            Either::Right((vote, _)) => vote.flatten().map(SnapshotResponse::new).ok_or_else(|| unreachable().into()),
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new((0..).map(|failures: u32| Duration::from_millis(10 << failures.min(6)))))
    }
}
