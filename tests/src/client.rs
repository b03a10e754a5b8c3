//! A small AMQP 0-9-1 client with one channel.

use std::future::poll_fn;
use std::io::IoSlice;

use leveret_broker::message::{Properties, Table, TableBuilder, Value};
use leveret_engine::seam::Socket;
use leveret_protocols::Output;
use leveret_protocols::amqp091::frame::{self, Kind, PROTOCOL_HEADER, Parsed};
use leveret_protocols::amqp091::method::Method;

use crate::net::SimSocket;

const FRAME_MAX: u32 = 8192;

/// Why the client can go no further.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ended {
    HungUp,
    Closed(u16, String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub tag: u64,
    pub is_redelivered: bool,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl Delivery {
    pub fn header(&self, name: &str) -> Option<Value<'_>> {
        Properties::parse(&self.properties).unwrap().header(name)
    }

    pub fn stream_offset(&self) -> Option<i64> {
        self.header("x-stream-offset")?.integer()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Incoming {
    Delivery(Delivery),
    Confirm { tag: u64, multiple: bool },
    NotStored { tag: u64 },
    Cancelled,
    Blocked(String),
    Unblocked,
    Declared { messages: u32 },
    OtherReply,
}

pub struct Client {
    socket: SimSocket,
    input: Vec<u8>,
    /// A delivery whose content has not all come, so that giving up on [`Client::next`] loses nothing.
    partial: Option<(Delivery, Option<usize>)>,
}

impl Client {
    pub(crate) async fn open(socket: SimSocket) -> Result<Self, Ended> {
        let mut client = Self { socket, input: Vec::new(), partial: None };
        client.write(PROTOCOL_HEADER).await?;
        client.next().await?;
        let yes = Value::Bool(true);
        let capabilities = TableBuilder::default()
            .with("connection.blocked", yes)
            .with("authentication_failure_close", yes)
            .with("consumer_cancel_notify", yes);
        let properties = TableBuilder::default().with("capabilities", Value::Table(capabilities.table()));
        let (client_properties, response) = (properties.table(), b"\0guest\0guest");
        client
            .send_on(
                0,
                Method::ConnectionStartOk { client_properties, mechanism: b"PLAIN", response, locale: b"en_US" },
            )
            .await?;
        client.next().await?;
        client.send_on(0, Method::ConnectionTuneOk { channel_max: 1, frame_max: FRAME_MAX, heartbeat: 0 }).await?;
        client.send_on(0, Method::ConnectionOpen { vhost: b"/", reserved: b"", insist: false }).await?;
        client.next().await?;
        client.call(Method::ChannelOpen { reserved: b"" }).await?;
        client.call(Method::ConfirmSelect { no_wait: false }).await?;
        Ok(client)
    }

    pub async fn send(&mut self, method: Method<'_>) -> Result<(), Ended> {
        self.send_on(1, method).await
    }

    /// Returns the reply, passing over deliveries that come first.
    pub async fn call(&mut self, method: Method<'_>) -> Result<Incoming, Ended> {
        self.send(method).await?;
        loop {
            if let reply @ (Incoming::Declared { .. } | Incoming::OtherReply) = self.next().await? {
                return Ok(reply);
            }
        }
    }

    /// Returns how many messages are ready. With no `kind`, the queue must exist.
    pub async fn declare(&mut self, queue: &str, kind: Option<&str>) -> Result<u32, Ended> {
        self.declare_with(queue, kind, TableBuilder::default()).await
    }

    pub async fn declare_with(
        &mut self,
        queue: &str,
        kind: Option<&str>,
        arguments: TableBuilder,
    ) -> Result<u32, Ended> {
        let arguments = arguments.with("x-queue-type", Value::Text(kind.unwrap_or_default().as_bytes()));
        let (queue, passive, arguments) = (queue.as_bytes(), kind.is_none(), arguments.table());
        let declare = Method::QueueDeclare {
            ticket: 0,
            queue,
            passive,
            durable: true,
            exclusive: false,
            auto_delete: false,
            no_wait: false,
            arguments,
        };
        match self.call(declare).await? {
            Incoming::Declared { messages } => Ok(messages),
            other => panic!("expected declare-ok, got {other:?}"),
        }
    }

    pub async fn consume(&mut self, queue: &str, prefetch: u16, is_stream: bool) -> Result<(), Ended> {
        self.call(Method::BasicQos { prefetch_bytes: 0, prefetch, global: false }).await?;
        let from_first = TableBuilder::default().with("x-stream-offset", Value::Text(b"first"));
        let (queue, arguments) = (queue.as_bytes(), if is_stream { from_first.table() } else { Table::default() });
        self.call(Method::BasicConsume {
            ticket: 0,
            queue,
            tag: b"",
            no_local: false,
            no_ack: false,
            exclusive: false,
            no_wait: false,
            arguments,
        })
        .await
        .map(drop)
    }

    pub async fn publish(&mut self, queue: &str, body: &[u8], is_persistent: bool) -> Result<(), Ended> {
        self.publish_to("", queue, body, is_persistent).await
    }

    pub async fn publish_to(
        &mut self,
        exchange: &str,
        key: &str,
        body: &[u8],
        is_persistent: bool,
    ) -> Result<(), Ended> {
        let properties = Properties { delivery_mode: Some(1 + u8::from(is_persistent)), ..Properties::default() };
        self.publish_with(exchange, key, body, properties).await
    }

    pub async fn publish_with(
        &mut self,
        exchange: &str,
        key: &str,
        body: &[u8],
        properties: Properties<'_>,
    ) -> Result<(), Ended> {
        self.write(&publish_frames(exchange, key, body, properties)).await
    }

    /// Sends the first half of a publish, and returns the other.
    pub async fn begin_publish(&mut self, queue: &str, body: &[u8]) -> Result<Vec<u8>, Ended> {
        let mut frames = publish_frames("", queue, body, Properties::default());
        let rest = frames.split_off(frames.len() / 2);
        self.write(&frames).await.map(|()| rest)
    }

    pub async fn delete(&mut self, queue: &str) -> Result<(), Ended> {
        let queue = queue.as_bytes();
        self.call(Method::QueueDelete { ticket: 0, queue, if_unused: false, if_empty: false, no_wait: false })
            .await
            .map(drop)
    }

    pub async fn close_channel(&mut self) -> Result<(), Ended> {
        self.call(Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 }).await.map(drop)
    }

    pub async fn next(&mut self) -> Result<Incoming, Ended> {
        let text = |text: &[u8]| String::from_utf8_lossy(text).into_owned();
        if self.partial.is_some() {
            return self.content().await;
        }
        Ok(match Method::decode(&self.frame(Kind::Method).await?).unwrap() {
            Method::BasicDeliver { tag, redelivered, .. } => {
                self.partial = Some((
                    Delivery { tag, is_redelivered: redelivered, properties: Vec::new(), body: Vec::new() },
                    None,
                ));
                self.content().await?
            }
            Method::BasicAck { tag, multiple } => Incoming::Confirm { tag, multiple },
            Method::BasicNack { tag, .. } => Incoming::NotStored { tag },
            Method::BasicCancel { .. } => Incoming::Cancelled,
            Method::ConnectionBlocked { reason } => Incoming::Blocked(text(reason)),
            Method::ConnectionUnblocked {} => Incoming::Unblocked,
            Method::QueueDeclareOk { messages, .. } => Incoming::Declared { messages },
            Method::ConnectionClose { code, text: why, .. } | Method::ChannelClose { code, text: why, .. } => {
                return Err(Ended::Closed(code, text(why)));
            }
            _ => Incoming::OtherReply,
        })
    }

    async fn content(&mut self) -> Result<Incoming, Ended> {
        loop {
            if let Some((delivery, _)) = self.partial.take_if(|(delivery, length)| Some(delivery.body.len()) == *length)
            {
                return Ok(Incoming::Delivery(delivery));
            }
            let has_header = self.partial.as_ref().is_some_and(|(_, length)| length.is_some());
            let payload = self.frame(if has_header { Kind::Body } else { Kind::Header }).await?;
            let (delivery, length) = self.partial.as_mut().unwrap();
            if has_header {
                delivery.body.extend(payload);
                continue;
            }
            let (body_bytes, properties) = frame::parse_content_header(&payload).unwrap();
            *length = Some(body_bytes as usize);
            delivery.properties = properties.to_vec();
        }
    }

    async fn frame(&mut self, kind: Kind) -> Result<Vec<u8>, Ended> {
        loop {
            if let Parsed::Frame(frame) = frame::parse(&self.input, FRAME_MAX).unwrap() {
                assert_eq!(frame.kind, kind);
                let payload = frame.payload.to_vec();
                self.input.drain(..frame.encoded_len());
                return Ok(payload);
            }
            let mut buffer = [0; FRAME_MAX as usize];
            match poll_fn(|cx| self.socket.poll_read(cx, &mut buffer)).await {
                Ok(0) | Err(_) => return Err(Ended::HungUp),
                Ok(read) => self.input.extend_from_slice(&buffer[..read]),
            }
        }
    }

    async fn send_on(&mut self, channel: u16, method: Method<'_>) -> Result<(), Ended> {
        let mut bytes = Vec::new();
        frame::put_method(&mut bytes, channel, &method);
        self.write(&bytes).await
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<(), Ended> {
        while !bytes.is_empty() {
            let written = poll_fn(|cx| self.socket.poll_write(cx, &[IoSlice::new(bytes)])).await;
            bytes = &bytes[written.map_err(|_| Ended::HungUp)?..];
        }
        Ok(())
    }
}

fn publish_frames(exchange: &str, key: &str, body: &[u8], properties: Properties<'_>) -> Vec<u8> {
    let mut output = Output::default();
    let publish = Method::BasicPublish {
        ticket: 0,
        exchange: exchange.as_bytes(),
        key: key.as_bytes(),
        mandatory: false,
        immediate: false,
    };
    frame::put_method(output.open(), 1, &publish);
    frame::put_content_header(output.open(), 1, body.len(), |out| properties.encode(out));
    frame::put_body(&mut output, 1, FRAME_MAX, body, None);
    std::mem::take(output.open())
}
