//! The state machine of a classic queue, a quorum queue or a stream. It cannot tell what kind of log it stands on.
//!
//! Its host must [`Queue::apply`] the log's committed entries. From [`Queue::lead`] until [`Queue::follow`] it must also
//! [`Queue::handle`] requests, [`Queue::dispatch`], and then append each [`Queue::proposal`] until there is none.
//! A stream that follows still serves its readers.
//!
//! Only the set of live messages and the ledger are logged. Whatever depends on the clock, a policy or the consumers is
//! decided by the leader and logged as its outcome. Consumers and what they hold exist at the leader alone, and proxies
//! bring them to the next.

mod admission;
mod budget;
mod chores;
mod consumers;
mod contents;
mod copying;
mod delays;
mod deletion;
mod dispatch;
mod draft;
mod eras;
mod forwarder;
mod groups;
mod horizon;
mod lane;
mod ledger;
mod limits;
mod mail;
mod marks;
mod proposal;
mod proxy;
mod reader;
mod requests;
mod returns;
mod run;
mod scale;
mod senders;
mod shipment;
mod showing;
mod sizes;
mod stream;
mod tap;
mod teams;
mod turn;
mod visit;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use crate::message::Reason;
use crate::metadata::{QueueDefinition, QueueKind, Rules};
use crate::traffic::{Meter, Traffic};
use crate::{Name, Numbers, Unreadable, to_cbor};
use admission::Unproposed;
pub use budget::DeliveryBudget;
use consumers::Consumers;
use contents::Contents;
pub use copying::Mode;
use delays::Delays;
use draft::Draft;
use forwarder::Forwarder;
use groups::Groups;
use lane::{Lane, NORMAL};
use ledger::{Extent, Ledger};
pub use mail::*;
use marks::MarkQuery;
pub use marks::{FoundMarks, MAX_MARK_NAME_BYTES, MAX_MARKS, Producer, WhichMarks};
use proposal::InFlight;
pub use proposal::Proposal;
pub use proxy::Proxy;
use reader::Reader;
use senders::{Refusals, Serials};
pub use shipment::{Kinship, Position, SHIPMENT_BYTES, Shipment};
use showing::Browse;
pub use showing::{Depth, Figures};
pub use sizes::Sizes;
use stream::{Search, Stream};
use tap::Tap;
use teams::Teams;
pub use teams::{Candidacy, Part, Standing};
use turn::Wait;
pub use turn::{Shelf, Turn};
pub use visit::*;

pub type Outbox = Vec<(ChannelId, Notice)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Following,
    /// A new leader takes only publishes and acks until the proxies have said what their channels have.
    Gathering,
    Serving,
    /// The lead is about to end, and nothing more is delivered.
    Stopping,
    /// Its deletion is on the way through the metadata log. Requests wait to see it done.
    Doomed,
}

/// The requests that a leader has in hand.
#[derive(Default)]
struct Pending {
    gets: VecDeque<ChannelId>,
    searches: VecDeque<Search>,
    browses: VecDeque<Browse>,
    /// With what each was last told of the demand.
    watchers: BTreeMap<ChannelId, Option<bool>>,
    positions: VecDeque<ChannelId>,
    copies: VecDeque<(ChannelId, Shipment)>,
    tappings: VecDeque<(ChannelId, Position)>,
    taps: BTreeMap<ChannelId, Tap>,
    /// With whether each has been told that its tap has more.
    listeners: BTreeMap<ChannelId, bool>,
    /// Of every publish taken, whether committed or not.
    serials: Serials,
    refusals: Refusals,
    unproposed: VecDeque<Unproposed>,
    /// How many publishes have left that line.
    admitted: u64,
    offsets: Vec<(ChannelId, Name, u64)>,
    mark_queries: Vec<MarkQuery>,
    outlines: Vec<ChannelId>,
    teams: Teams,
    /// What to say once the draft's settlements are committed: those that someone waits for, and those that can wait.
    after_releases: Outbox,
    whenever_released: Outbox,
    in_flight: VecDeque<InFlight>,
    after_letters: Outbox,
    after_deletion: Outbox,
    /// Requests that wait for the phase to end.
    postponed: Vec<(ChannelId, Request)>,
}

impl Pending {
    /// Drops what these channels wait for.
    fn forget(&mut self, has_gone: impl Fn(&ChannelId) -> bool) {
        self.gets.retain(|channel| !has_gone(channel));
        self.watchers.retain(|channel, _| !has_gone(channel));
        self.browses.retain(|browse| !has_gone(&browse.channel));
        self.postponed.retain(|(channel, _)| !has_gone(channel));
        self.positions.retain(|channel| !has_gone(channel));
        self.copies.retain(|(channel, _)| !has_gone(channel));
        self.tappings.retain(|(channel, _)| !has_gone(channel));
        self.taps.retain(|channel, _| !has_gone(channel));
        self.listeners.retain(|channel, _| !has_gone(channel));
        self.mark_queries.retain(|query| !has_gone(&query.channel));
        self.outlines.retain(|channel| !has_gone(channel));
        self.teams.forget(has_gone);
    }
}

/// What a leader knows ahead of the ledger, and drops when its lead ends.
#[derive(Default)]
struct Lead {
    pending: Pending,
    draft: Draft,
    contents: Contents,
    delays: Delays,
    returns: Groups<u32>,
    /// Returned, and yet to be copied among the delayed.
    backing_off: Numbers,
    amendments: returns::Amendments,
    /// Yet to be read and handed to the forwarder.
    dead: Groups<Reason>,
    /// For those two.
    reader: Reader,
    forwarder: Forwarder,
    /// The messages from here on have not yet been offered to consumers.
    fresh_from: u64,
    unused_since_ms: Option<u64>,
    /// With dead letters, in a queue that is about to go.
    patient_until_ms: Option<u64>,
    last_extent: Option<(u64, Extent)>,
    trimmed_end: u64,
    was_forced: bool,
    era: Option<u64>,
    /// Another site is about to take over from what is committed.
    is_closed: bool,
    /// The mean size of the last messages proposed, and whether that went to the log.
    last_size: Option<(f64, bool)>,
    /// Whose request has doomed it.
    deleter: Name,
}

pub struct Queue {
    vhost: Name,
    definition: Arc<QueueDefinition>,
    rules: Rules,
    phase: Phase,
    mode: Mode,
    ledger: Ledger,
    last_batch: Range<u64>,
    stream: Option<Stream>,
    lead: Lead,
    consumers: Consumers,
    visits: BTreeMap<u32, Sender>,
    /// An auto-delete queue whose last consumer has gone, in a way that may not be for good.
    is_orphaned: bool,
    /// The node and shard of each visit to such a queue that ended while it had consumers.
    absent: BTreeSet<(u64, u32)>,
    /// The wall clock at the last dispatch.
    now_ms: u64,
    last_forwarded_batch: u64,
    /// Since the last dispatch.
    uncounted: Traffic,
    meter: Meter,
}

impl Queue {
    pub fn new(vhost: Name, definition: Arc<QueueDefinition>, snapshot: &[u8]) -> Result<Self, Unreadable> {
        let rules = definition.rules();
        Ok(Self {
            vhost,
            phase: Phase::Following,
            mode: Mode::Active,
            ledger: Ledger::decode(snapshot)?,
            last_batch: 0..0,
            stream: (definition.kind == QueueKind::Stream).then(Stream::default),
            lead: Lead::default(),
            consumers: Consumers::new(rules.has_single_active_consumer, definition.kind),
            visits: BTreeMap::new(),
            is_orphaned: false,
            absent: BTreeSet::new(),
            now_ms: 0,
            last_forwarded_batch: 0,
            uncounted: Traffic::default(),
            meter: Meter::default(),
            rules,
            definition,
        })
    }

    /// Before it has consumers. Without a budget only their windows bound them. `wake` must have it dispatched again, later.
    pub fn deliver_within(&mut self, budget: Rc<DeliveryBudget>, wake: impl Fn() + 'static) {
        self.consumers.share = Some(budget::Share::new(budget, Rc::new(wake)));
    }

    pub fn snapshot(&self) -> Bytes {
        to_cbor(&self.ledger)
    }

    pub fn restore(&mut self, snapshot: &[u8]) -> Result<(), Unreadable> {
        Ledger::decode(snapshot).map(|ledger| self.ledger = ledger)
    }

    /// Its policies have changed.
    pub fn redefine(&mut self, definition: Arc<QueueDefinition>) {
        (self.rules, self.definition) = (definition.rules(), definition);
        self.fit_scale();
    }

    pub fn lead(&mut self, mut live: Numbers, last_batch: Range<u64>) {
        self.ledger.keep_only(&live);
        let (ledger, end) = (&self.ledger, last_batch.end);
        self.lead = Lead {
            pending: Pending {
                serials: ledger.serials.clone(),
                refusals: ledger.refusals.clone(),
                ..Pending::default()
            },
            draft: Draft::starting_at(end),
            delays: Delays::new(ledger),
            returns: ledger.returns.clone(),
            dead: ledger.dead.clone(),
            fresh_from: end,
            last_extent: ledger.extents.last_key_value().map(|(first, extent)| (*first, *extent)),
            ..Lead::default()
        };
        let contents = &mut self.lead.contents;
        if let Some(stream) = &mut self.stream {
            stream.readable = live;
        } else {
            for level in ledger.levels.iter().map(|(level, _)| level).chain([NORMAL]) {
                contents.lanes.insert(level, Lane::new(ledger.horizons.get(&level).map_or(0, |at| end.min(*at)), end));
            }
            contents.high_streak = (self.definition.kind == QueueKind::Quorum).then_some(0);
            live -= ledger.runs.union() | ledger.dead.union();
            contents.make_ready(live, &ledger.levels);
        }
        (self.phase, self.last_batch) = (Phase::Serving, last_batch);
        self.fit_scale();
    }

    /// The host ends the visits that needed a leader. Their proxies ask the next one again.
    pub fn follow(&mut self, live: impl FnOnce() -> Numbers, last_batch: Range<u64>) {
        (self.phase, self.lead, self.last_batch) = (Phase::Following, Lead::default(), last_batch);
        if let Some(stream) = &mut self.stream {
            stream.readable = live();
        }
    }

    /// Right after [`Queue::lead`]. Until [`Queue::gathered`], a stream holds back only its teams: readers hold nothing.
    pub fn gather(&mut self) {
        self.phase = if self.stream.is_some() { Phase::Serving } else { Phase::Gathering };
        self.lead.pending.teams.is_gathering = true;
    }

    pub fn gathered(&mut self, outbox: &mut Outbox) {
        self.lead.pending.teams.is_gathering = false;
        if self.phase == Phase::Gathering {
            self.resume(outbox);
        }
    }

    /// Another node may have been elected, and may have delivered whatever the horizons allow.
    pub fn suspect_rival(&mut self) {
        for lane in self.lead.contents.lanes.values_mut() {
            lane.delivered_end = lane.delivered_end.max(lane.horizon.committed);
        }
    }

    /// The group was forced to go on without entries that may have raised a horizon over any message.
    pub fn suspect_all(&mut self) {
        self.lead.contents.lanes.values_mut().for_each(|lane| lane.delivered_end = self.last_batch.end);
        self.lead.was_forced = self.stream.is_none();
    }

    /// Leaves a tombstone for messages that cannot be read.
    pub fn forget(&mut self, lost: &Numbers) {
        let lead = &mut self.lead;
        self.stream.iter_mut().for_each(|stream| stream.readable -= lost);
        lead.contents.forget(lost);
        lead.delays.forget(lost);
        lead.dead.remove(lost);
        lead.backing_off -= lost;
        lead.draft.released |= lost;
    }

    pub fn has_readers(&self) -> bool {
        !self.consumers.is_empty()
    }

    /// Whether new messages are likely to be read soon.
    pub fn reads_its_messages(&self) -> bool {
        let lead = &self.lead;
        self.has_readers() || lead.contents.scale.is_some() || !lead.delays.is_empty() || !lead.pending.taps.is_empty()
    }

    /// Stops delivering. The next proposal pulls the horizons back to what was really delivered.
    pub fn stop(&mut self) {
        if matches!(self.phase, Phase::Gathering | Phase::Serving) {
            self.phase = Phase::Stopping;
        }
    }
}
