//! Publishing to the event exchange. With nothing bound to it, an event is not even put together.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use leveret_broker::event::{EXCHANGE, Event};
use leveret_broker::message::{Message, MessageBlock, Table, Traits, Value};
use leveret_broker::metadata::Journey;
use leveret_broker::metadata::Role;
use leveret_broker::queue::{Notice, Receipt, Request};
use leveret_engine::seam;
use leveret_protocols::Session;
use leveret_protocols::{ConsumerDescription, Happening};

use crate::caller::Caller;
use crate::shard::Shard;
use crate::tally::Tally;

/// Past this, events are dropped until their queues have caught up.
const MAX_UNSTORED_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Events {
    caller: OnceCell<Rc<Caller>>,
    unstored_bytes: Cell<usize>,
    is_dropping: Cell<bool>,
}

impl Shard {
    pub fn announce(self: &Rc<Self>, event: impl FnOnce() -> Event) {
        let (view, events) = (self.view(), &self.events);
        let Some(vhost) = view.metadata.audited_vhost().filter(|_| view.metadata.site().role == Role::Primary) else {
            return;
        };
        let is_full = events.unstored_bytes.get() >= MAX_UNSTORED_BYTES;
        if !events.is_dropping.replace(is_full) && is_full {
            tracing::warn!("events are dropped, because the queues that are bound to {EXCHANGE} do not take them");
        }
        if is_full {
            return;
        }
        let item = event().text("node", &self.node.settings.cluster.node_name).into_item(seam::wall_clock_ms());
        let (block, mut queues) = (MessageBlock::of_one(&item, Traits::default()), Vec::new());
        Journey::new(vhost, self.origin(), Message::stored(&item)).route_from(EXCHANGE, &mut queues);
        let caller = events.caller.get_or_init(|| {
            let caller = Rc::new(Caller::new(self));
            seam::spawn(hear_answers(self.clone(), caller.clone()));
            caller
        });
        for queue in queues {
            events.unstored_bytes.update(|bytes| bytes + item.len());
            let receipt = Receipt { batch: 0, bytes: item.len() };
            caller.send(queue, Request::Publish { receipt, blocks: vec![block.clone()] });
        }
    }

    pub fn note(self: &Rc<Self>, session: &Session, happening: Happening) {
        {
            let Tally { churn, protocols, .. } = &mut *self.tally.borrow_mut();
            match happening {
                Happening::LoggedIn => protocols.entry(session.protocol()).or_default().logins += 1,
                Happening::LoginFailed { .. } => protocols.entry(session.protocol()).or_default().failed_logins += 1,
                Happening::Opened => churn.connections_opened += 1,
                Happening::Closed => churn.connections_closed += 1,
                Happening::ChannelOpened(_) => churn.channels_opened += 1,
                Happening::ChannelClosed(_) => churn.channels_closed += 1,
                Happening::QueueDeclared => return churn.queues_declared += 1,
                Happening::ConsumerAdded(..) | Happening::ConsumerRemoved(..) => {}
            }
        }
        self.announce(|| event_of(session, &happening));
    }
}

async fn hear_answers(shard: Rc<Shard>, caller: Rc<Caller>) {
    loop {
        if let Notice::Stored(receipt) | Notice::Full(receipt, _) | Notice::NotStored(receipt) = caller.next().await {
            shard.events.unstored_bytes.update(|bytes| bytes - receipt.bytes);
        }
    }
}

fn event_of(session: &Session, happening: &Happening) -> Event {
    let (arrival, user) = (session.arrival(), session.user());
    let (connection, port) = (arrival.name(), |port: u16| Value::Integer(port.into()));
    let with_addresses = |key| {
        let event =
            Event::new(key).text("protocol", session.protocol().name()).with("ssl", Value::Bool(arrival.tls.is_some()));
        let event = event.text("peer_host", arrival.peer.ip().to_string()).with("peer_port", port(arrival.peer.port()));
        event.text("host", arrival.local.ip().to_string()).with("port", port(arrival.local.port()))
    };
    let of_login = |key, name: &str| with_addresses(key).text("name", name).text("connection_name", &connection);
    let in_vhost = |event: Event| event.text("vhost", session.vhost()).text("user", user).by(user);
    let of_connection = |key| {
        let description = session.describe(false);
        let properties = Table::stored(&description.client_properties);
        let event =
            in_vhost(with_addresses(key)).text("name", &connection).text("auth_mechanism", &description.mechanism);
        let event = event.with("client_properties", Value::Table(properties));
        properties.get("connection_name").into_iter().fold(event, |event, name| event.with("user_provided_name", name))
    };
    let of_channel = |key, number: u16| {
        let event = in_vhost(Event::new(key)).text("name", format!("{connection} ({number})"));
        event.text("connection", &connection).with("number", port(number))
    };
    let of_consumer = |key, number: u16, consumer: &ConsumerDescription| {
        in_vhost(Event::new(key))
            .text("channel", format!("{connection} ({number})"))
            .with("consumer_tag", Value::Text(&consumer.tag))
            .text("queue", &consumer.queue_name)
            .with("exclusive", Value::Bool(consumer.is_exclusive))
            .with("ack_required", Value::Bool(!consumer.no_ack))
            .with("prefetch_count", port(consumer.prefetch))
            .with("arguments", Value::Table(Table::stored(&consumer.arguments)))
    };
    match happening {
        Happening::LoggedIn => of_login("user.authentication.success", user),
        Happening::LoginFailed { name } => of_login("user.authentication.failure", name),
        Happening::Opened => of_connection("connection.created"),
        Happening::Closed => of_connection("connection.closed"),
        Happening::ChannelOpened(number) => of_channel("channel.created", *number),
        Happening::ChannelClosed(number) => of_channel("channel.closed", *number),
        Happening::ConsumerAdded(number, consumer) => of_consumer("consumer.created", *number, consumer),
        Happening::ConsumerRemoved(number, consumer) => of_consumer("consumer.deleted", *number, consumer),
        Happening::QueueDeclared => in_vhost(Event::new("queue.declared")),
    }
}
