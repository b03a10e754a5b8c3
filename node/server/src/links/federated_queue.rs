//! What is particular to a federated queue: it consumes upstream only while its own consumers would otherwise wait.

use std::time::Duration;

use bytes::Bytes;
use leveret_broker::message::{Table, TableBuilder, Value};
use leveret_broker::queue::{Notice, Request};
use leveret_engine::seam;
use leveret_links::Upstream;
use leveret_protocols::amqp091::client::Broken;
use leveret_protocols::amqp091::method::Method;

use super::end::{End, declare_queue};
use super::link::Link;
use super::source::Subscription;
use crate::caller::Caller;

const WATCH_AGAIN_AFTER: Duration = Duration::from_millis(500);

pub async fn subscription(link: &Link<'_>, end: &mut End, upstream: &Upstream) -> Result<Subscription, Broken> {
    if !end.client.greeting.has_consumer_priorities {
        return Err("it has no consumer priorities, without which its own consumers would not come first".into());
    }
    let (id, view) = (&link.slot.id, link.shard.view());
    let own = view
        .metadata
        .vhost(&id.vhost)
        .and_then(|vhost| vhost.queue(&id.name).ok())
        .ok_or("the queue has been deleted")?
        .clone();
    drop(view);
    let arguments = Table::stored(&own.arguments).without(&["x-queue-type"]).text("x-queue-type", own.kind.name());
    let (queue, durable, auto_delete, arguments) =
        (id.name_upstream.as_bytes(), own.durable, own.auto_delete, arguments.table());
    let declaration = Method::QueueDeclare {
        ticket: 0,
        queue,
        passive: false,
        durable,
        exclusive: false,
        auto_delete,
        no_wait: false,
        arguments,
    };
    end.ensure(declare_queue(&id.name_upstream, None), declaration).await?;
    let arguments =
        Bytes::copy_from_slice(TableBuilder::default().with("x-priority", Value::Integer(-1)).table().as_bytes());
    Ok(Subscription { queue: queue.to_vec(), tag: upstream.consumer_tag(&id.upstream), arguments, binder: None })
}

pub async fn watch_demand(link: &Link<'_>) {
    let set = |has_demand| {
        link.has_demand.set(has_demand);
        link.slot.changed.wake();
    };
    while !link.is_stopping() {
        let id = &link.slot.id;
        let queue = link.shard.view().metadata.vhost(&id.vhost).and_then(|vhost| Some(vhost.queue(&id.name).ok()?.id));
        if let Some(queue) = queue {
            let caller = Caller::new(link.shard);
            caller.send(queue, Request::WatchDemand);
            // Any other notice says that the queue is gone or out of reach.
            while let Some(Notice::Demand(has_demand)) = link.unless_stopping(caller.next()).await {
                set(has_demand);
            }
            caller.send(queue, Request::Detach);
        }
        set(false);
        link.unless_stopping(seam::sleep(WATCH_AGAIN_AFTER)).await;
    }
}
