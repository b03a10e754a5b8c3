//! One of a link's connections: its socket, and methods that wait for their answers.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use leveret_broker::Code;
use leveret_broker::message::Table;
use leveret_engine::seam::{self, Instant, Sleep, Socket};
use leveret_protocols::amqp091::client::{Broken, Client, Event, Reply};
use leveret_protocols::amqp091::method::Method;

use super::dialling::Descriptor;
use super::speaker::Speaker;
use crate::connection::PIECES_PER_WRITE;
use crate::shard::Shard;

/// The channel that messages take, and that everything is declared on before they do.
pub const CHANNEL: u16 = 1;
/// Longer than a broker waits for a leader, whose refusal says more.
const ANSWER_PATIENCE: Duration = Duration::from_secs(65);
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

pub struct End<C = Client> {
    pub client: C,
    /// Without credentials.
    pub uri: String,
    pub vhost: String,
    shard: Rc<Shard>,
    socket: Box<dyn Socket>,
    timer: Option<Sleep>,
    descriptor: Option<Descriptor>,
}

fn broken(error: io::Error) -> Broken {
    error.to_string().into()
}

/// Without `arguments` it is passive.
pub fn declare_queue<'a>(queue: &'a str, arguments: Option<Table<'a>>) -> Method<'a> {
    let (queue, passive, arguments) = (queue.as_bytes(), arguments.is_none(), arguments.unwrap_or_default());
    Method::QueueDeclare {
        ticket: 0,
        queue,
        passive,
        durable: true,
        exclusive: false,
        auto_delete: false,
        no_wait: false,
        arguments,
    }
}

impl<C: Speaker> End<C> {
    pub async fn open(
        shard: Rc<Shard>,
        socket: Box<dyn Socket>,
        descriptor: Option<Descriptor>,
        client: C,
        uri: String,
        vhost: String,
    ) -> Result<Self, Broken> {
        let mut end = Self { client, uri, vhost, shard, socket, timer: None, descriptor };
        end.until(|client| client.is_open().then_some(())).await.map(|()| end)
    }

    pub fn is_local(&self) -> bool {
        self.descriptor.is_none()
    }

    /// Reads once, and has the task woken again if there may be more.
    pub fn read(&mut self, cx: &mut Context<'_>, has_room: bool, on: &mut dyn FnMut(Event<'_>)) -> Result<(), Broken> {
        let (now, mut buffer) = (seam::now().0, self.shard.read_buffer.borrow_mut());
        if has_room && let Poll::Ready(read) = self.socket.poll_read(cx, &mut buffer) {
            match read.map_err(broken)? {
                0 => return Err("the connection was cut".into()),
                read => self.client.receive(&buffer[..read], now, on)?,
            }
            cx.waker().wake_by_ref();
        }
        self.client.tick(now, has_room)?;
        let deadline = self.client.deadline().map(Instant);
        if deadline != self.timer.as_ref().map(Sleep::deadline) {
            self.timer = deadline.map(seam::sleep_until);
        }
        if self.timer.as_mut().is_some_and(|timer| Pin::new(timer).poll(cx).is_ready()) {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    pub fn write(&mut self, cx: &mut Context<'_>) -> Result<(), Broken> {
        while !self.client.output().is_empty() {
            let mut pieces = [IoSlice::new(&[]); PIECES_PER_WRITE];
            let count = self.client.output().gather(&mut pieces);
            let Poll::Ready(written) = self.socket.poll_write(cx, &pieces[..count]) else { return Ok(()) };
            self.client.wrote(written.map_err(broken)?);
        }
        let _ = self.socket.poll_flush(cx).map_err(broken)?;
        Ok(())
    }

    /// For when no message can come yet, or none is wanted any more.
    async fn until<T>(&mut self, mut probe: impl FnMut(&mut C) -> Option<T>) -> Result<T, Broken> {
        poll_fn(|cx| {
            self.write(cx)?;
            if let Some(found) = probe(&mut self.client) {
                return Poll::Ready(Ok(found));
            }
            self.read(cx, true, &mut |_| {})?;
            Poll::Pending
        })
        .await
    }

    pub async fn close(mut self) {
        self.client.close();
        // Whatever the broker has not acted on by then, it treats as it would after a cut.
        seam::timeout_at(seam::now() + CLOSE_PATIENCE, self.until(|client| client.is_closed().then_some(()))).await;
    }
}

impl End {
    async fn ask(&mut self, channel: u16, method: Method<'_>) -> Result<Reply, Broken> {
        self.client.send(channel, method);
        let reply =
            seam::timeout_at(seam::now() + ANSWER_PATIENCE, self.until(|client| client.replies.pop_front())).await;
        reply.unwrap_or_else(|| Err(format!("no answer within {ANSWER_PATIENCE:?}").into()))
    }

    pub async fn open_channel(&mut self, channel: u16) -> Result<(), Broken> {
        self.ask(channel, Method::ChannelOpen { reserved: b"" }).await.map(drop)
    }

    pub async fn call(&mut self, method: Method<'_>) -> Result<Reply, Broken> {
        match self.ask(CHANNEL, method).await? {
            Reply::ChannelClosed(refusal) => Err(refusal),
            reply => Ok(reply),
        }
    }

    /// Returns the refusal, with the channel open again, if it is the one that is `allowed_for`.
    pub async fn attempt(&mut self, method: Method<'_>, allowed_for: Code) -> Result<Option<String>, Broken> {
        match self.call(method).await {
            Err(Broken { code: Some(code), reason }) if code == allowed_for as u16 => {
                self.open_channel(CHANNEL).await.map(|()| Some(reason))
            }
            outcome => outcome.map(|_| None),
        }
    }

    /// What exists is left as it is, whatever it was declared with.
    pub async fn ensure(&mut self, passive: Method<'_>, declaration: Method<'_>) -> Result<(), Broken> {
        match self.attempt(passive, Code::NotFound).await? {
            Some(_) => self.call(declaration).await.map(drop),
            None => Ok(()),
        }
    }
}
