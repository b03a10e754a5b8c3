//! The memory that a session ties up, and what becomes of it when others need that.

use std::time::Duration;

use crate::dialect::Stop;
use crate::{Context, Session};

/// While its deliveries keep others waiting, a client must take this much within this time.
const PROGRESS_BYTES: usize = 64 << 10;
const DEAFNESS_ALLOWED: Duration = Duration::from_secs(30);
/// Queues remind once a second, so after this long without a reminder the others have stopped waiting.
const REMINDER_LAPSE: Duration = Duration::from_secs(5);

/// Apart from deliveries, which their queues account for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// In frames, messages and transactions that the client has yet to finish.
    pub unfinished_bytes: usize,
    /// In what the node has yet to store or to act on.
    pub unstored_bytes: usize,
    /// In output that the client has yet to read.
    pub reply_bytes: usize,
}

impl Load {
    pub fn bytes(&self) -> usize {
        self.unfinished_bytes + self.unstored_bytes + self.reply_bytes
    }
}

/// From when a queue first said that others wait, until the client has made progress or they wait no more.
pub(crate) struct Probation {
    since: Duration,
    reminded_at: Duration,
    written_bytes: usize,
}

impl Session {
    pub fn load(&self) -> Load {
        let trunk = &self.trunk;
        Load {
            unfinished_bytes: self.unread.len() + trunk.partial_bytes,
            unstored_bytes: trunk.unstored_bytes + trunk.deferred_bytes,
            reply_bytes: trunk.output.len().saturating_sub(trunk.delivery_bytes),
        }
    }

    /// Whether the node is what keeps the socket unread.
    pub fn waits_for_node(&self) -> bool {
        self.stop == Stop::Blocked || self.trunk.waits_for_node() && self.trunk.has_room_to_reply()
    }

    /// The host is leaving the socket unread, so heartbeats cannot be heard.
    pub fn excuse_silence(&mut self) {
        self.trunk.heartbeat.iter_mut().for_each(|heartbeat| heartbeat.has_received = true);
    }

    pub(crate) fn count_progress(&mut self, written_bytes: usize) {
        self.probation.take_if(|probation| {
            probation.written_bytes += written_bytes;
            probation.written_bytes >= PROGRESS_BYTES
        });
    }

    /// No close could get past what the client has not read.
    pub(crate) fn others_wait(&mut self, cx: &Context<'_>) {
        let running = self.probation.take().filter(|probation| cx.now < probation.reminded_at + REMINDER_LAPSE);
        let (since, written_bytes) = running.map_or((cx.now, 0), |it| (it.since, it.written_bytes));
        self.probation = Some(Probation { since, reminded_at: cx.now, written_bytes });
        if cx.now >= since + DEAFNESS_ALLOWED && !self.is_aborted() {
            tracing::warn!("closing the connection: it takes no deliveries, and others wait for the memory they hold");
            self.abort(cx);
        }
    }
}
