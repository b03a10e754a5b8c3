//! What is particular to a federated exchange: a queue upstream, and bindings to it that follow those here.

use std::pin::Pin;
use std::rc::Rc;
use std::task::Context;
use std::time::Duration;

use bytes::Bytes;
use leveret_broker::Code;
use leveret_broker::message::{Site, Table};
use leveret_broker::metadata::{Exchange, ExchangeDefinition, ExchangeKind};
use leveret_engine::seam::{self, Sleep};
use leveret_links::propagation::{Propagation, Rebinding, queue_arguments};
use leveret_links::{LinkId, Upstream};
use leveret_protocols::amqp091::client::{Broken, Client};
use leveret_protocols::amqp091::method::Method;

use super::dialling;
use super::end::{CHANNEL, End, declare_queue};
use super::link::{Link, cluster_name};
use super::source::Subscription;
use crate::shard::Shard;

/// So that acks never wait behind a binding.
const BINDING_CHANNEL: u16 = 2;
const BINDINGS_PER_ROUND_TRIP: usize = 500;
const MAX_UNWRITTEN_BYTES: usize = 64 << 10;
/// Nothing tells a link that the upstream exchange was deleted, with its bindings. So they are made again this often, or
/// less often if there are thousands.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const CHECK_INTERVAL_PER_BINDING: Duration = Duration::from_millis(10);

pub struct Binder {
    propagation: Propagation,
    suffix: char,
    channel: u16,
    no_wait: bool,
    /// What the upstream has been told, and the version of the metadata that was last looked at.
    told: Exchange,
    version: u64,
    check: Sleep,
}

fn declare_exchange(exchange: &ExchangeDefinition, passive: bool) -> Method<'_> {
    let ExchangeDefinition { name, kind, durable, auto_delete, internal, arguments } = exchange;
    let (exchange, kind, arguments) = (name.as_bytes(), kind.name().as_bytes(), Table::stored(arguments));
    let (durable, auto_delete, internal) = (*durable, *auto_delete, *internal);
    Method::ExchangeDeclare {
        ticket: 0,
        exchange,
        kind,
        passive,
        durable,
        auto_delete,
        internal,
        no_wait: false,
        arguments,
    }
}

fn delete_exchange(name: &str) -> Method<'_> {
    Method::ExchangeDelete { ticket: 0, exchange: name.as_bytes(), if_unused: false, no_wait: false }
}

fn propagation(shard: &Shard, link: &LinkId, upstream: &Upstream, end: &End) -> Propagation {
    let site =
        Site { cluster: end.client.greeting.cluster_name.as_deref().unwrap_or_default(), vhost: end.vhost.as_bytes() };
    Propagation::new(link, &cluster_name(shard), upstream, site)
}

fn local_exchange(link: &Link<'_>) -> Option<Exchange> {
    link.shard.view().metadata.vhost(&link.slot.id.vhost)?.exchange(&link.slot.id.name).ok().cloned()
}

/// At no moment is a binding missing that the last connection had made and that is still wanted.
pub async fn subscription(link: &Link<'_>, end: &mut End, upstream: &Upstream) -> Result<Subscription, Broken> {
    let (id, own) = (&link.slot.id, local_exchange(link).ok_or("the exchange has been deleted")?);
    let mut binder = Binder {
        propagation: propagation(link.shard, id, upstream, end),
        suffix: 'A',
        channel: if upstream.uses_one_channel { CHANNEL } else { BINDING_CHANNEL },
        no_wait: upstream.binds_without_answer,
        told: own.clone(),
        version: 0,
        check: seam::sleep(CHECK_INTERVAL),
    };
    let queue = binder.propagation.queue.clone();
    let conflict =
        end.attempt(declare_queue(&queue, Some(queue_arguments(upstream).table())), Code::PreconditionFailed).await?;
    link.notice.replace(
        conflict.map(|why| format!("the queue upstream keeps its earlier settings until it is deleted: {why}")),
    );
    let theirs = ExchangeDefinition { name: id.name_upstream.clone(), ..ExchangeDefinition::clone(&own.definition) };
    end.ensure(declare_exchange(&theirs, true), declare_exchange(&theirs, false)).await?;

    let [a, b] = ['A', 'B'].map(|suffix| binder.own_exchange(suffix));
    let has_a = end.attempt(declare_exchange(&a, true), Code::NotFound).await?.is_none();
    if has_a && end.attempt(declare_exchange(&b, true), Code::NotFound).await?.is_none() {
        // The last connection was cut while it changed over, and either may be the incomplete one.
        binder.bind_all(link, end, &own).await?;
        end.call(delete_exchange(&b.name)).await?;
    }
    let (new, old) = if has_a { (b, a) } else { (a, b) };
    binder.suffix = if has_a { 'B' } else { 'A' };
    end.call(declare_exchange(&new, false)).await?;
    binder.bind_all(link, end, &own).await?;
    end.call(delete_exchange(&old.name)).await?;
    if binder.channel != CHANNEL {
        end.open_channel(binder.channel).await?;
    }
    Ok(Subscription {
        queue: queue.into_bytes(),
        tag: upstream.consumer_tag(&id.upstream),
        arguments: Bytes::new(),
        binder: Some(binder),
    })
}

impl Binder {
    fn own_exchange(&self, suffix: char) -> ExchangeDefinition {
        let (name, kind) = (self.propagation.exchange(suffix).into(), ExchangeKind::FederationUpstream);
        let arguments = Bytes::copy_from_slice(self.propagation.exchange_arguments().table().as_bytes());
        ExchangeDefinition { name, kind, durable: true, auto_delete: true, internal: true, arguments }
    }

    async fn bind_all(&self, link: &Link<'_>, end: &mut End, own: &Exchange) -> Result<(), Broken> {
        let (exchange, queue) = (self.propagation.exchange(self.suffix), self.propagation.queue.as_bytes());
        // Binding the queue again changes nothing, and its answer says that all before it has been done.
        let bind_queue = Method::QueueBind {
            ticket: 0,
            queue,
            exchange: exchange.as_bytes(),
            key: b"",
            no_wait: false,
            arguments: Table::default(),
        };
        end.call(bind_queue).await?;
        for bindings in self.propagation.changes(own, None, self.suffix).chunks(BINDINGS_PER_ROUND_TRIP) {
            self.send(link, &mut end.client, CHANNEL, bindings);
            end.call(bind_queue).await?;
        }
        Ok(())
    }

    fn send(&self, link: &Link<'_>, client: &mut Client, channel: u16, changes: &[Rebinding]) {
        let own = self.propagation.exchange(self.suffix);
        let (ticket, source, destination, no_wait) =
            (0, link.slot.id.name_upstream.as_bytes(), own.as_bytes(), self.no_wait);
        for Rebinding { key, arguments, is_added } in changes {
            let arguments = Table::stored(arguments);
            let method = match is_added {
                true => Method::ExchangeBind { ticket, destination, source, key, no_wait, arguments },
                false => Method::ExchangeUnbind { ticket, destination, source, key, no_wait, arguments },
            };
            client.send(channel, method);
        }
    }

    /// Sends nothing while the socket has not taken the last changes, so that those that undo each other cancel out.
    pub fn follow(&mut self, link: &Link<'_>, client: &mut Client, cx: &mut Context<'_>) {
        let version = link.shard.view().version;
        if client.output.len() > MAX_UNWRITTEN_BYTES {
            return;
        }
        if std::mem::replace(&mut self.version, version) != version
            && let Some(own) = local_exchange(link)
        {
            self.send(link, client, self.channel, &self.propagation.changes(&own, Some(&self.told), self.suffix));
            self.told = own;
        }
        if Pin::new(&mut self.check).poll(cx).is_ready() {
            let all = self.propagation.changes(&self.told, None, self.suffix);
            self.send(link, client, self.channel, &all);
            self.check = seam::sleep(CHECK_INTERVAL.max(CHECK_INTERVAL_PER_BINDING * all.len() as u32));
            cx.waker().wake_by_ref();
        }
    }
}

pub async fn remove_resources(shard: &Rc<Shard>, link: &LinkId, upstream: &Upstream) -> Result<(), Broken> {
    let mut end = dialling::connect(shard, link, &upstream.uris).await?;
    let names = propagation(shard, link, upstream, &end);
    let removal = async {
        let queue = names.queue.as_bytes();
        end.call(Method::QueueDelete { ticket: 0, queue, if_unused: false, if_empty: false, no_wait: false }).await?;
        end.call(delete_exchange(&names.exchange('A'))).await?;
        end.call(delete_exchange(&names.exchange('B'))).await.map(drop)
    };
    let outcome = removal.await;
    end.close().await;
    outcome
}
