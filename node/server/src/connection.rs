//! One client's socket and its session.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::task::{self, Poll};

use leveret_broker::queue::{Answer, ChannelId, Notice};
use leveret_engine::seam::channel::Inbox;
use leveret_engine::seam::{self, Instant, Sleep, Socket};
use leveret_protocols::amqp091::Session;
use leveret_protocols::{Context, Outgoing};
use tracing::Instrument;

use crate::alarms::Alarm;
use crate::hosted_metadata::Asker;
use crate::node::{FIRST_SHARD, Letter, View};
use crate::shard::Shard;

/// A connection reads this much at most, and then lets the others have their turn.
pub const READ_BYTES: usize = 256 << 10;
const PIECES_PER_WRITE: usize = 64;

pub enum ToConnection {
    Notice(ChannelId, Notice),
    AlarmChanged,
    ShutDown,
}

struct Connection {
    shard: Rc<Shard>,
    socket: Box<dyn Socket>,
    inbox: Rc<Inbox<ToConnection>>,
    session: Session,
    timer: Option<Sleep>,
    has_finished_writing: bool,
}

pub fn start(shard: Rc<Shard>, id: u64, socket: Box<dyn Socket>, peer: SocketAddr) {
    let inbox = Rc::<Inbox<ToConnection>>::default();
    shard.connections.borrow_mut().insert(id, inbox.clone());
    let session = Session::new(shard.node.amqp.clone(), id, peer.ip().is_loopback(), seam::now().0);
    let mut connection =
        Connection { shard: shard.clone(), socket, inbox, session, timer: None, has_finished_writing: false };
    let serve = async move {
        poll_fn(|task| connection.take_turn(task)).await;
        tracing::debug!("closed");
        shard.connections.borrow_mut().remove(&id);
        shard.node.connections[shard.index].fetch_sub(1, Ordering::Relaxed);
        shard.progress.changed.wake();
    };
    // At the highest level, so that warnings name their connection however little is logged.
    seam::spawn(serve.instrument(tracing::error_span!("connection", %peer)));
}

impl Connection {
    fn take_turn(&mut self, task: &mut task::Context<'_>) -> Poll<()> {
        let (view, alarm) = (self.shard.view(), self.shard.alarms.in_force.get().map(Alarm::reason));
        let cx = &Context {
            metadata: &view.metadata,
            metadata_version: view.version,
            alarm,
            now: seam::now().0,
            origin: self.shard.origin(),
        };
        if let Err(error) = self.exchange(task, &view, cx) {
            if !self.session.has_ended() {
                tracing::warn!("the connection broke: {error}");
            }
            self.session.abort(cx);
            self.forward_requests(&view);
        }
        if self.session.is_finished() {
            return Poll::Ready(());
        }
        let deadline = self.session.deadline().map(Instant);
        if deadline != self.timer.as_ref().map(Sleep::deadline) {
            self.timer = deadline.map(seam::sleep_until);
        }
        if self.timer.as_mut().is_some_and(|timer| Pin::new(timer).poll(task).is_ready()) || self.session.needs_flush()
        {
            task.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn exchange(&mut self, task: &mut task::Context<'_>, view: &View, cx: &Context<'_>) -> io::Result<()> {
        let mut should_shut_down = false;
        while let Poll::Ready(letter) = self.inbox.poll_pop(task) {
            match letter {
                ToConnection::Notice(to, notice) => self.session.notify(to, notice, cx),
                ToConnection::AlarmChanged => {}
                ToConnection::ShutDown => should_shut_down = true,
            }
        }
        self.session.flush(cx);
        self.read(task, cx)?;
        if should_shut_down {
            self.session.shut_down(cx);
        }
        if self.session.deadline().is_some_and(|deadline| deadline <= cx.now) {
            self.session.tick(cx);
        }
        self.forward_requests(view);
        self.write(task)
    }

    fn read(&mut self, task: &mut task::Context<'_>, cx: &Context<'_>) -> io::Result<()> {
        let mut buffer = self.shard.read_buffer.borrow_mut();
        if self.session.wants_input()
            && let Poll::Ready(read) = self.socket.poll_read(task, &mut buffer)
        {
            match read? {
                0 => self.session.input_ended(),
                read => self.session.receive(&buffer[..read], cx),
            }
            self.session.flush(cx);
            task.waker().wake_by_ref();
        }
        Ok(())
    }

    fn forward_requests(&mut self, view: &View) {
        for outgoing in self.session.outgoing() {
            match outgoing {
                Outgoing::Queue { queue, from, request } => self.shard.send_to_queue(view, queue, from, request),
                Outgoing::Metadata { from, command } => self
                    .shard
                    .send(FIRST_SHARD, Letter::Metadata { asker: Asker::Channel(from), command: Box::new(command) }),
                Outgoing::TakeReplies(address, takes_them) => self.shard.requesters.set(address, takes_them),
                Outgoing::Reply { to, from, receipt, message } => {
                    self.shard.call_requester(to, Some(message), from, move |_| Notice::Stored(receipt));
                }
                Outgoing::FindRequester { at, from } => self.shard.call_requester(at, None, from, |is_there| {
                    Notice::Answer(Answer::Counted { messages: 0, consumers: is_there.into() })
                }),
            }
        }
        self.shard.post();
    }

    fn write(&mut self, task: &mut task::Context<'_>) -> io::Result<()> {
        while !self.session.output().is_empty() {
            let mut pieces = [IoSlice::new(&[]); PIECES_PER_WRITE];
            let count = self.session.output().gather(&mut pieces);
            let Poll::Ready(written) = self.socket.poll_write(task, &pieces[..count]) else { return Ok(()) };
            self.session.wrote(written?);
        }
        // Closing with input unread would reset the connection, and the client might never see our last words.
        if self.session.has_ended() && !std::mem::replace(&mut self.has_finished_writing, true) {
            self.socket.finish_writing();
        }
        Ok(())
    }
}
