//! One `amqprs` connection with a channel in confirm mode.

use std::collections::BTreeSet;

use amqprs::callbacks::ChannelCallback;
use amqprs::channel::*;
use amqprs::connection::{Connection, OpenConnectionArguments};
use amqprs::error::Error;
use amqprs::{Ack, BasicProperties, Cancel, CloseChannel, FieldTable, Nack, Return};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::node::Node;
use crate::patiently;

pub const QUEUE_TYPES: [&str; 3] = ["classic", "quorum", "stream"];

pub struct Client {
    connection: Connection,
    pub channel: Channel,
    confirms: UnboundedReceiver<Result<Ack, String>>,
    pub published: u64,
    /// Sequence numbers, which count from 1.
    pub unconfirmed: BTreeSet<u64>,
}

pub fn table(name: &str, text: &str) -> FieldTable {
    let mut table = FieldTable::new();
    table.insert(name.try_into().unwrap(), text.into());
    table
}

impl Client {
    pub async fn connect(node: &Node) -> Self {
        let arguments = OpenConnectionArguments::new("127.0.0.1", node.port, "guest", "guest");
        let connection = patiently(Connection::open(&arguments)).await.unwrap();
        let channel = patiently(connection.open_channel(None)).await.unwrap();
        let (sender, confirms) = unbounded_channel();
        channel.register_callback(Forward(sender)).await.unwrap();
        patiently(channel.confirm_select(ConfirmSelectArguments::default())).await.unwrap();
        Self { connection, channel, confirms, published: 0, unconfirmed: BTreeSet::new() }
    }

    /// Declares the queue that is named after its type, and returns how many messages it has ready.
    pub async fn declare(&self, kind: &str) -> u32 {
        let arguments =
            QueueDeclareArguments::durable_client_named(kind).arguments(table("x-queue-type", kind)).finish();
        patiently(self.channel.queue_declare(arguments)).await.unwrap().unwrap().1
    }

    pub async fn publish(&mut self, queue: &str, mut properties: BasicProperties, body: Vec<u8>) {
        self.published += 1;
        self.unconfirmed.insert(self.published);
        let (properties, route) = (properties.with_persistence(true).finish(), BasicPublishArguments::new("", queue));
        patiently(self.channel.basic_publish(properties, body, route)).await.unwrap();
    }

    pub async fn wait_until_unconfirmed_is_at_most(&mut self, count: usize) {
        while self.unconfirmed.len() > count {
            let confirm = patiently(self.confirms.recv()).await.expect("the channel is open");
            self.note(confirm);
        }
    }

    pub fn take_arrived_confirms(&mut self) {
        while let Ok(confirm) = self.confirms.try_recv() {
            self.note(confirm);
        }
    }

    fn note(&mut self, confirm: Result<Ack, String>) {
        let ack = confirm.unwrap();
        assert!(self.unconfirmed.remove(&ack.delivery_tag()), "{ack:?} confirms nothing new");
        if ack.mutiple() {
            self.unconfirmed = self.unconfirmed.split_off(&ack.delivery_tag());
        }
    }

    /// From the start, if it is the stream.
    pub async fn consume(&self, queue: &str) -> UnboundedReceiver<ConsumerMessage> {
        patiently(self.channel.basic_qos(BasicQosArguments::new(0, 100, false))).await.unwrap();
        let start = if queue == "stream" { table("x-stream-offset", "first") } else { FieldTable::new() };
        let arguments = BasicConsumeArguments::new(queue, "").arguments(start).finish();
        patiently(self.channel.basic_consume_rx(arguments)).await.unwrap().1
    }

    pub async fn take_and_ack(&self, deliveries: &mut UnboundedReceiver<ConsumerMessage>) -> ConsumerMessage {
        let message = patiently(deliveries.recv()).await.expect("the consumer is running");
        let tag = message.deliver.as_ref().unwrap().delivery_tag();
        self.channel.basic_ack(BasicAckArguments::new(tag, false)).await.unwrap();
        message
    }

    pub async fn close(self) {
        patiently(self.channel.close()).await.unwrap();
        patiently(self.connection.close()).await.unwrap();
    }
}

/// Passes on confirms, and anything else as an error.
struct Forward(UnboundedSender<Result<Ack, String>>);

#[async_trait::async_trait]
impl ChannelCallback for Forward {
    async fn publish_ack(&mut self, _: &Channel, ack: Ack) {
        let _ = self.0.send(Ok(ack));
    }

    async fn publish_nack(&mut self, _: &Channel, nack: Nack) {
        let _ = self.0.send(Err(format!("{nack:?}")));
    }

    async fn publish_return(&mut self, _: &Channel, returned: Return, _: BasicProperties, _: Vec<u8>) {
        let _ = self.0.send(Err(format!("{returned:?}")));
    }

    async fn close(&mut self, _: &Channel, close: CloseChannel) -> Result<(), Error> {
        let _ = self.0.send(Err(format!("{close:?}")));
        Ok(())
    }

    async fn cancel(&mut self, _: &Channel, _: Cancel) -> Result<(), Error> {
        Ok(())
    }

    async fn flow(&mut self, _: &Channel, active: bool) -> Result<bool, Error> {
        Ok(active)
    }
}
