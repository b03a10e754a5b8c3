//! One client's socket and its session.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{self, Poll};

use leveret_broker::Name;
use leveret_broker::access::{Principal, Token};
use leveret_broker::queue::{Answer, ChannelId, Notice};
use leveret_broker::traffic::{Counter, Meter};
use leveret_engine::seam::channel::Inbox;
use leveret_engine::seam::{self, Instant, Sleep, Socket};
use leveret_protocols::Session;
use leveret_protocols::{Arrival, Context, Outgoing};
use tracing::Instrument;

use crate::Doorway;
use crate::alarms::Alarm;
use crate::hosted_metadata::Asker;
use crate::inspection::ConnectionFigures;
use crate::intake::Account;
use crate::node::{FIRST_SHARD, Letter, View};
use crate::shard::Shard;

/// A connection reads this much at most, and then lets the others have their turn.
pub const READ_BYTES: usize = 256 << 10;
pub const PIECES_PER_WRITE: usize = 64;

pub const SHUTDOWN: &str = "broker forced connection closure with reason 'shutdown'";

const STALLED: &str = "the client has stalled, and others wait for the memory that it holds";
const TOO_MUCH_UNFINISHED: &str =
    "the node is low on memory, and the connection's unfinished messages hold too much of it";

pub enum ToConnection {
    Notice(ChannelId, Notice),
    AlarmChanged,
    /// Others wait for the shard's intake.
    Review,
    Verified(Box<Result<Token, String>>),
    Close(Name),
}

/// A connection as the rest of its shard reaches it. Only its own task changes it.
pub struct Served {
    pub inbox: Rc<Inbox<ToConnection>>,
    pub connection: Rc<RefCell<Connection>>,
}

pub struct Connection {
    pub session: Session,
    id: u64,
    socket: Box<dyn Socket>,
    inbox: Rc<Inbox<ToConnection>>,
    account: Account,
    /// The socket was not asked for input, so it will not wake the task.
    was_held_back: bool,
    timer: Option<Sleep>,
    has_finished_writing: bool,
    /// The socket holds back some of what it has taken, and may yet send it.
    has_unflushed: bool,
    connected_at_ms: u64,
    meter: Meter,
}

impl Served {
    pub fn close(&self, reason: Name) {
        self.inbox.push(ToConnection::Close(reason));
    }

    pub fn review(&self) {
        if self.connection.borrow().account.needs_review() {
            self.inbox.push(ToConnection::Review);
        }
    }
}

pub fn start(shard: Rc<Shard>, id: u64, socket: Box<dyn Socket>, arrival: Arrival, doorway: Option<Arc<dyn Doorway>>) {
    seam::spawn(async move {
        let (peer, deadline) = (arrival.peer, seam::now() + shard.node.amqp.handshake_timeout);
        let admitted = match doorway {
            Some(doorway) => seam::timeout_at(deadline, doorway.admit(socket, arrival)).await,
            None => Some(Ok((socket, arrival))),
        };
        match admitted.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
            Ok((socket, arrival)) => {
                // At the highest level, so that warnings name their connection however little is logged.
                let span = tracing::error_span!("connection", peer = %arrival.peer);
                serve(&shard, id, socket, arrival, None).instrument(span).await;
            }
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => tracing::debug!("{peer} hung up at once"),
            Err(error) => tracing::warn!("refused {peer}: {error}"),
        }
        shard.node.connections[shard.index].fetch_sub(1, Ordering::Relaxed);
        shard.progress.changed.wake();
    });
}

/// For a link's end in this cluster.
pub fn start_direct(shard: Rc<Shard>, pipe: Box<dyn Socket>, principal: Principal) {
    let (id, nowhere) = (shard.spare_connection_id(), (Ipv4Addr::LOCALHOST, 0).into());
    let name = format!("<{}.{id}>", shard.node.settings.cluster.node_name);
    let span = tracing::error_span!("connection", peer = %name);
    let arrival = Arrival { direct: Some(name), ..Arrival::plain(nowhere, nowhere) };
    seam::spawn(async move {
        serve(&shard, id, pipe, arrival, Some(principal)).instrument(span).await;
        shard.progress.changed.wake();
    });
}

async fn serve(shard: &Rc<Shard>, id: u64, socket: Box<dyn Socket>, arrival: Arrival, vouched_for: Option<Principal>) {
    if shard.progress.should_close_connections.get() || shard.progress.is_drained() {
        return;
    }
    let inbox = Rc::<Inbox<ToConnection>>::default();
    let new_session = if arrival.is_for_streams { Session::for_streams } else { Session::new };
    let connection = Rc::new(RefCell::new(Connection {
        session: new_session(shard.node.amqp.clone(), id, arrival, seam::now().0),
        id,
        socket,
        inbox: inbox.clone(),
        account: Account::new(shard.intake.clone()),
        was_held_back: false,
        timer: None,
        has_finished_writing: false,
        has_unflushed: false,
        connected_at_ms: seam::wall_clock_ms(),
        meter: Meter::default(),
    }));
    vouched_for.into_iter().for_each(|principal| connection.borrow_mut().session.vouch_for(principal));
    shard.connections.borrow_mut().insert(id, Served { inbox, connection: connection.clone() });
    poll_fn(|task| connection.borrow_mut().take_turn(shard, task)).await;
    tracing::debug!("closed");
    shard.connections.borrow_mut().remove(&id);
}

impl Connection {
    pub fn figures(&self, shard: &Shard, with_channels: bool) -> ConnectionFigures {
        ConnectionFigures {
            id: self.id,
            arrival: self.session.arrival().clone(),
            connected_at_ms: self.connected_at_ms,
            description: self.session.describe(shard.alarms.in_force.get().is_some()),
            flow: self.meter.read(shard.clock_ms()),
            channels: if with_channels { self.session.describe_channels(shard.clock_ms()) } else { Vec::new() },
            stream_use: if with_channels { self.session.stream_use() } else { Default::default() },
        }
    }

    fn take_turn(&mut self, shard: &Rc<Shard>, task: &mut task::Context<'_>) -> Poll<()> {
        let (view, alarm) = (shard.view(), shard.alarms.in_force.get().map(Alarm::reason));
        let cx = &Context {
            metadata: &view.metadata,
            metadata_version: view.version,
            alarm,
            now: seam::now().0,
            origin: shard.origin(),
            census: &shard.node.census,
        };
        if let Err(error) = self.exchange(shard, task, &view, cx) {
            if !self.session.has_ended() {
                tracing::warn!("the connection broke: {error}");
            }
            self.session.abort(cx);
            self.forward_requests(shard, &view);
        }
        self.account.update(self.session.load());
        let may_read_again = self.was_held_back && !self.account.is_held_back();
        self.count_usage(shard, cx.now.as_millis() as u64);
        if self.session.is_finished() && (!self.has_unflushed || self.session.is_aborted()) {
            return Poll::Ready(());
        }
        let deadline = self.session.deadline().map(Instant);
        if deadline != self.timer.as_ref().map(Sleep::deadline) {
            self.timer = deadline.map(seam::sleep_until);
        }
        let is_due = self.timer.as_mut().is_some_and(|timer| Pin::new(timer).poll(task).is_ready());
        if is_due || may_read_again || self.session.needs_flush() {
            task.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn exchange(
        &mut self,
        shard: &Rc<Shard>,
        task: &mut task::Context<'_>,
        view: &View,
        cx: &Context<'_>,
    ) -> io::Result<()> {
        let mut close_reason = None;
        while let Poll::Ready(letter) = self.inbox.poll_pop(task) {
            match letter {
                ToConnection::Notice(to, notice) => self.session.notify(to, notice, cx),
                ToConnection::AlarmChanged => {}
                ToConnection::Review if self.account.review(self.session.waits_for_node()) => {
                    self.session.is_open().then(|| tracing::warn!("{STALLED}"));
                    close_reason = close_reason.or(Some(STALLED.into()));
                }
                ToConnection::Review => {}
                ToConnection::Verified(verdict) => self.session.verified(*verdict, seam::wall_clock_ms(), cx),
                ToConnection::Close(reason) => close_reason = close_reason.or(Some(reason)),
            }
        }
        self.session.flush(cx);
        self.read(shard, task, cx)?;
        if self.would_prolong_alarm(shard) {
            tracing::warn!("{TOO_MUCH_UNFINISHED}");
            close_reason = close_reason.or(Some(TOO_MUCH_UNFINISHED.into()));
        }
        close_reason.into_iter().for_each(|reason| self.session.force_close(&reason, cx));
        if self.session.deadline().is_some_and(|deadline| deadline <= cx.now) {
            self.session.tick(cx);
        }
        self.forward_requests(shard, view);
        self.write(task)
    }

    /// A blocked client cannot finish its transaction, and so would never give that memory back.
    fn would_prolong_alarm(&self, shard: &Shard) -> bool {
        shard.alarms.in_force.get() == Some(Alarm::Memory)
            && self.session.load().unfinished_bytes
                > shard.intake.limit_bytes.max(2 * shard.node.amqp.max_message_bytes)
            && self.session.is_open()
    }

    fn read(&mut self, shard: &Shard, task: &mut task::Context<'_>, cx: &Context<'_>) -> io::Result<()> {
        if self.session.is_open() {
            self.account.enter(self.session.vhost());
        }
        self.account.update(self.session.load());
        let (mut buffer, allowance) = (shard.read_buffer.borrow_mut(), self.account.allowance().min(READ_BYTES));
        self.was_held_back = allowance == 0;
        if self.was_held_back {
            self.session.excuse_silence();
        } else if self.session.wants_input()
            && let Poll::Ready(read) = self.socket.poll_read(task, &mut buffer[..allowance])
        {
            match read? {
                0 => self.session.input_ended(),
                read => {
                    self.session.usage().traffic[Counter::BytesIn] += read as u64;
                    self.account.count_moved(read);
                    self.session.receive(&buffer[..read], cx);
                }
            }
            self.session.flush(cx);
            self.account.has_read(self.session.load(), task.waker());
            task.waker().wake_by_ref();
        }
        Ok(())
    }

    fn forward_requests(&mut self, shard: &Rc<Shard>, view: &View) {
        let mut happenings = Vec::new();
        for outgoing in self.session.outgoing() {
            match outgoing {
                Outgoing::Queue { queue, from, request } => shard.send_to_queue(view, queue, from, request),
                Outgoing::Metadata { from, command, user } => {
                    let (asker, command) = (Asker::Channel(from), Box::new(command));
                    shard.send(FIRST_SHARD, Letter::Metadata { asker, command, user });
                }
                Outgoing::FindReplicas { queue, from } => crate::whereabouts::find_replicas(shard, queue, from),
                Outgoing::Verify(token) => verify(shard, self.id, &token),
                Outgoing::Happened(happening) => happenings.push(happening),
                Outgoing::TakeReplies(address, takes_them) => shard.requesters.set(address, takes_them),
                Outgoing::Reply { to, from, receipt, message } => {
                    shard.call_requester(to, Some(message), from, move |_| Notice::Stored(receipt));
                }
                Outgoing::FindRequester { at, from } => shard.call_requester(at, None, from, |is_there| {
                    Notice::Answer(Answer::Counted { messages: 0, consumers: is_there.into() })
                }),
            }
        }
        happenings.into_iter().for_each(|happening| shard.note(&self.session, happening));
        shard.post();
    }

    fn count_usage(&mut self, shard: &Shard, now_ms: u64) {
        let protocol = self.session.protocol();
        let (vhost, usage) = self.session.vhost_and_usage();
        self.meter.add(now_ms, &usage.traffic);
        shard.tally.borrow_mut().take(protocol, vhost, usage, now_ms);
    }

    fn write(&mut self, task: &mut task::Context<'_>) -> io::Result<()> {
        while !self.session.output().is_empty() {
            let mut pieces = [IoSlice::new(&[]); PIECES_PER_WRITE];
            let count = self.session.output().gather(&mut pieces);
            let Poll::Ready(written) = self.socket.poll_write(task, &pieces[..count]) else { return Ok(()) };
            let written = written?;
            self.session.usage().traffic[Counter::BytesOut] += written as u64;
            self.account.count_moved(written);
            self.session.wrote(written);
        }
        self.has_unflushed = self.socket.poll_flush(task)?.is_pending();
        // Closing with input unread would reset the connection, and the client might never see our last words.
        if self.session.has_ended() && !self.has_unflushed && !std::mem::replace(&mut self.has_finished_writing, true) {
            self.socket.finish_writing();
        }
        Ok(())
    }
}

fn verify(shard: &Shard, connection: u64, token: &[u8]) {
    let (node, index) = (shard.node.clone(), shard.index);
    let done = move |verdict| node.mailboxes[index].post([Letter::Verified(connection, Box::new(verdict))]);
    match &shard.node.settings.tokens {
        Some(authority) => authority.verify(token, Box::new(done)),
        None => done(Err("nothing is configured to check tokens".to_owned())),
    }
}
