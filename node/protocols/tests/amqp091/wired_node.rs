//! Sessions wired straight to queue machines and metadata, with no runtime. The `frame` fuzz target uses it too.
//!
//! Mail between a connection and a queue keeps its order, but nothing moves until the caller says what does.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::io::IoSlice;
use std::sync::Arc;
use std::time::Duration;

use leveret_broker::message::{Messages, Table};
use leveret_broker::metadata::*;
use leveret_broker::queue::{Answer, ChannelId, Notice, Outbox, Proposal, Queue, Request, Shelf, Turn};
use leveret_broker::{Name, Numbers};
use leveret_protocols::amqp091::frame::{PROTOCOL_HEADER, put_method};
use leveret_protocols::amqp091::method::Method;
use leveret_protocols::{Arrival, Context, Outgoing};
use leveret_protocols::{Session, Settings};

pub const FRAME_MAX: u32 = 8192;
const VHOST: &str = "/";
/// Stands for the metadata in the name of a lane.
const METADATA: QueueId = QueueId(0);
const ORIGIN: Origin = Origin { node: 0, random: || LAST_RANDOM.replace(LAST_RANDOM.get() + 1) };
const MAX_STEPS_TO_REST: usize = 1_000_000;

thread_local! {
    static LAST_RANDOM: Cell<u64> = const { Cell::new(0) };
}

/// A connection and a queue.
type Lane = (u64, QueueId);

#[derive(Clone, Copy)]
enum Move {
    Request(Lane),
    Notice(Lane),
    Commit(QueueId),
    Turn(QueueId),
}

#[derive(Default)]
struct Blocks(BTreeMap<u64, Messages>);

impl Shelf for Blocks {
    fn block(&self, number: u64) -> Option<Messages> {
        self.0.range(..=number).next_back().map(|(_, block)| block.clone())
    }

    fn has_room(&self) -> bool {
        true
    }

    fn live(&self) -> Numbers {
        unreachable!("no session has a queue copied")
    }
}

struct HostedQueue {
    name: Name,
    machine: Queue,
    blocks: Blocks,
    end: u64,
    uncommitted: VecDeque<Proposal>,
    has_news: bool,
}

pub struct WiredNode {
    pub alarm: Option<&'static str>,
    /// The queues go on, and nothing that they say arrives.
    pub holds_notices_back: bool,
    metadata: Metadata,
    metadata_version: u64,
    /// By connection number, each with what it has written.
    sessions: Vec<(Session, Vec<u8>)>,
    queues: BTreeMap<QueueId, HostedQueue>,
    requests: BTreeMap<Lane, VecDeque<Outgoing>>,
    notices: BTreeMap<Lane, VecDeque<(ChannelId, Notice)>>,
}

/// All that a client says up to and including opening channel 1.
pub fn handshake() -> Vec<u8> {
    let (mut bytes, client_properties) = (PROTOCOL_HEADER.to_vec(), Table::default());
    for method in [
        Method::ConnectionStartOk { client_properties, mechanism: b"PLAIN", response: b"\0guest\0guest", locale: b"" },
        Method::ConnectionTuneOk { channel_max: 8, frame_max: FRAME_MAX, heartbeat: 0 },
        Method::ConnectionOpen { vhost: VHOST.as_bytes(), reserved: b"", insist: false },
    ] {
        put_method(&mut bytes, 0, &method);
    }
    put_method(&mut bytes, 1, &Method::ChannelOpen { reserved: b"" });
    bytes
}

impl WiredNode {
    /// Starts with a durable queue of each name and kind.
    pub fn new(connections: u64, queues: &[(&str, QueueKind)]) -> Self {
        Self::with_sessions(Session::new, connections, queues)
    }

    pub fn with_sessions(
        new_session: fn(Arc<Settings>, u64, Arrival, Duration) -> Session,
        connections: u64,
        queues: &[(&str, QueueKind)],
    ) -> Self {
        LAST_RANDOM.set(0);
        let settings = Arc::new(Settings::default());
        let loopback = ([127, 0, 0, 1], 5672).into();
        let arrival = Arrival::plain(loopback, loopback);
        let session =
            |connection| (new_session(settings.clone(), connection, arrival.clone(), Duration::ZERO), Vec::new());
        let mut node = Self {
            alarm: None,
            holds_notices_back: false,
            metadata: Metadata::default(),
            metadata_version: 0,
            sessions: (0..connections).map(session).collect(),
            queues: BTreeMap::new(),
            requests: BTreeMap::new(),
            notices: BTreeMap::new(),
        };
        let password = PasswordHash::new(Hashing::Sha256, [0; SALT_BYTES], b"guest");
        let user = User { name: "guest".into(), password, tags: Vec::new() };
        node.change_metadata(
            None,
            Command::Found { nodes: vec![Default::default()], vhost: VHOST.into(), user, terms: Default::default() },
        );
        for &(name, kind) in queues {
            let queue = QueueDefinition::durable(name.into(), kind);
            node.change_metadata(None, Command::Change { vhost: VHOST.into(), change: Change::DeclareQueue(queue) });
        }
        node
    }

    pub fn receive(&mut self, connection: u64, bytes: &[u8]) {
        self.with_session(connection, |session, cx| session.receive(bytes, cx));
    }

    pub fn take_output(&mut self, connection: u64) -> Vec<u8> {
        std::mem::take(&mut self.sessions[connection as usize].1)
    }

    /// In all queues together.
    pub fn stored_count(&self) -> u64 {
        self.queues.values().map(|queue| queue.end).sum()
    }

    /// Ends the input, lifts any alarm, and checks that the session then lets go of its socket.
    pub fn hang_up(&mut self, connection: u64) {
        self.alarm = None;
        self.with_session(connection, |session, _| session.input_ended());
        self.come_to_rest();
        assert!(self.sessions[connection as usize].0.is_finished(), "the session outlives its client");
    }

    /// Makes one of the moves that are possible, and returns whether there was any.
    pub fn step(&mut self, choice: usize) -> bool {
        let mut moves: Vec<_> = self.requests.keys().copied().map(Move::Request).collect();
        moves.extend(self.notices.keys().filter(|_| !self.holds_notices_back).copied().map(Move::Notice));
        for (&id, queue) in &self.queues {
            moves.extend(queue.uncommitted.front().map(|_| Move::Commit(id)));
            moves.extend(queue.has_news.then_some(Move::Turn(id)));
        }
        let Some(chosen) = choice.checked_rem(moves.len()) else { return false };
        match moves[chosen] {
            Move::Request(lane) => match pop(&mut self.requests, lane) {
                Outgoing::Queue { queue, from, request } => self.ask(queue, from, request),
                Outgoing::Metadata { from, command, .. } => self.change_metadata(Some(from), command),
                // No requester is ever found.
                Outgoing::TakeReplies(..) => {}
                Outgoing::Reply { from, receipt, .. } => self.post(METADATA, [(from, Notice::Stored(receipt))]),
                Outgoing::FindRequester { from, .. } => self.post(METADATA, [(from, Notice::Answer(Answer::Gone))]),
                Outgoing::FindReplicas { from, .. } => {
                    let replicas = Answer::Replicas { leader: Some(ORIGIN.node), followers: Vec::new() };
                    self.post(METADATA, [(from, Notice::Answer(replicas))]);
                }
                Outgoing::Verify(_) | Outgoing::Happened(_) => {}
            },
            Move::Notice(lane) => {
                let (to, notice) = pop(&mut self.notices, lane);
                self.with_session(to.connection, |session, cx| session.notify(to, notice, cx));
            }
            Move::Commit(id) => self.commit(id),
            Move::Turn(id) => self.take_turn(id),
        }
        true
    }

    pub fn come_to_rest(&mut self) {
        assert!((0..MAX_STEPS_TO_REST).any(|choice| !self.step(choice)), "mail goes round for ever");
    }

    fn with_session(&mut self, connection: u64, call: impl FnOnce(&mut Session, &Context<'_>)) {
        let (metadata, metadata_version, alarm) = (&self.metadata, self.metadata_version, self.alarm);
        let cx = Context {
            metadata,
            metadata_version,
            alarm,
            now: Duration::ZERO,
            origin: ORIGIN,
            census: &Default::default(),
        };
        let (session, written) = &mut self.sessions[connection as usize];
        call(session, &cx);
        loop {
            session.flush(&cx);
            for outgoing in session.outgoing().filter(|outgoing| !matches!(outgoing, Outgoing::Happened(_))) {
                let queue = if let Outgoing::Queue { queue, .. } = outgoing { queue } else { METADATA };
                self.requests.entry((connection, queue)).or_default().push_back(outgoing);
            }
            while !session.output().is_empty() {
                let mut piece = [IoSlice::new(&[])];
                session.output().gather(&mut piece);
                written.extend_from_slice(&piece[0]);
                let length = piece[0].len();
                session.wrote(length);
            }
            if !session.needs_flush() {
                return;
            }
        }
    }

    fn post(&mut self, from: QueueId, notices: impl IntoIterator<Item = (ChannelId, Notice)>) {
        for (to, notice) in notices {
            self.notices.entry((to.connection, from)).or_default().push_back((to, notice));
        }
    }

    fn with_queue(&mut self, id: QueueId, call: impl FnOnce(&mut HostedQueue, &mut Outbox)) {
        let (queue, mut outbox) = (self.queues.get_mut(&id).unwrap(), Outbox::new());
        queue.has_news = true;
        call(queue, &mut outbox);
        self.post(id, outbox);
    }

    fn ask(&mut self, id: QueueId, from: ChannelId, request: Request) {
        match self.queues.contains_key(&id) {
            true => self.with_queue(id, |queue, outbox| queue.machine.handle(from, request, outbox)),
            false => self.post(id, request.answer_if_gone().map(|notice| (from, notice))),
        }
    }

    fn commit(&mut self, id: QueueId) {
        self.with_queue(id, |queue, outbox| {
            let (Proposal { blocks, command, released, .. }, start) =
                (queue.uncommitted.pop_front().unwrap(), queue.end);
            for block in blocks {
                let first = queue.end;
                queue.end += u64::from(block.count);
                queue.blocks.0.insert(first, Messages::new(first, 0, block));
            }
            queue.machine.apply(Some(&command), start..queue.end, &released, outbox).unwrap();
        });
    }

    fn take_turn(&mut self, id: QueueId) {
        let mut doomed = None;
        self.with_queue(id, |queue, outbox| {
            queue.machine.dispatch(&mut Turn::new(&queue.blocks, 0, None, ORIGIN), outbox);
            queue.uncommitted.extend(queue.machine.proposal(false, true, outbox));
            queue.has_news = false;
            doomed = queue.machine.is_doomed().then(|| queue.name.clone());
        });
        if let Some(name) = doomed {
            self.change_metadata(
                None,
                Command::Change { vhost: VHOST.into(), change: Change::DeleteQueue { name, id } },
            );
        }
    }

    fn change_metadata(&mut self, mut from: Option<ChannelId>, command: Command) {
        let mut effects = Vec::new();
        let outcome = self.metadata.apply(&Default::default(), command, &mut effects);
        self.metadata_version += 1;
        for effect in effects {
            match effect {
                Effect::UserDeleted(_) | Effect::VhostDeleted(_) => {}
                Effect::QueueCreated { vhost, definition } => {
                    let (id, name) = (definition.id, definition.name.clone());
                    let mut machine = Queue::new(vhost, definition, &[]).unwrap();
                    machine.lead(Numbers::new(), 0..0);
                    let (blocks, uncommitted) = Default::default();
                    self.queues.insert(id, HostedQueue { name, machine, blocks, end: 0, uncommitted, has_news: false });
                    from.take().into_iter().for_each(|from| self.ask(id, from, Request::Count));
                }
                Effect::QueueChanged { .. } => {}
                Effect::QueueDeleted(id) => {
                    self.with_queue(id, |queue, outbox| queue.machine.deleted(outbox));
                    self.queues.remove(&id);
                }
            }
        }
        let answer = Notice::Answer(outcome.map_or_else(Answer::Refused, Answer::Changed));
        self.post(METADATA, from.map(|to| (to, answer)));
    }
}

/// A lane is in the map only while it holds mail.
fn pop<T>(lanes: &mut BTreeMap<Lane, VecDeque<T>>, lane: Lane) -> T {
    let letter = lanes.get_mut(&lane).and_then(VecDeque::pop_front).unwrap();
    lanes.retain(|_, letters| !letters.is_empty());
    letter
}
