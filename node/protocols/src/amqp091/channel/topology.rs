//! Declaring and deleting exchanges and bindings. A change that is in place already costs no write.

use bytes::Bytes;
use leveret_broker::message::Table;
use leveret_broker::metadata::{Binding, Destination, ExchangeDefinition, ExchangeKind, Vhost};
use leveret_broker::{Code, Name, Refusal};

use super::queues::name_from;
use super::{Channel, Step, Then};
use crate::Context;
use crate::amqp091::method::Method;
use crate::trunk::Trunk;

impl Channel {
    pub(super) fn change_topology(
        &mut self,
        method: Method<'_>,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<Step, Refusal> {
        let vhost = trunk.vhost(cx)?;
        let by = &trunk.principal;
        let (bind, unbind) = (|binding| vhost.to_bind(by, binding), |binding| vhost.to_unbind(by, binding));
        let (change, reply, no_wait) = match method {
            Method::ExchangeDeclare { exchange, passive: true, no_wait, .. } => {
                vhost.exchange(&exchange_name(exchange)?)?;
                (None, Method::ExchangeDeclareOk {}, no_wait)
            }
            Method::ExchangeDeclare { exchange, kind, durable, auto_delete, internal, no_wait, arguments, .. } => {
                let (name, kind) = (exchange_name(exchange)?, ExchangeKind::parse(kind)?);
                let arguments = Bytes::copy_from_slice(arguments.as_bytes());
                let definition = ExchangeDefinition { name, kind, durable, auto_delete, internal, arguments };
                (vhost.to_declare_exchange(by, definition)?, Method::ExchangeDeclareOk {}, no_wait)
            }
            Method::ExchangeDelete { exchange, if_unused, no_wait, .. } => (
                vhost.to_delete_exchange(by, exchange_name(exchange)?, if_unused)?,
                Method::ExchangeDeleteOk {},
                no_wait,
            ),
            Method::ExchangeBind { destination, source, key, no_wait, arguments, .. } => {
                let destination = Destination::Exchange(exchange_name(destination)?);
                (bind(binding(destination, source, key, arguments)?)?, Method::ExchangeBindOk {}, no_wait)
            }
            Method::ExchangeUnbind { destination, source, key, no_wait, arguments, .. } => {
                let destination = Destination::Exchange(exchange_name(destination)?);
                (unbind(binding(destination, source, key, arguments)?)?, Method::ExchangeUnbindOk {}, no_wait)
            }
            Method::QueueBind { queue, exchange, key, no_wait, arguments, .. } => {
                (bind(self.queue_binding(queue, exchange, key, arguments, vhost)?)?, Method::QueueBindOk {}, no_wait)
            }
            Method::QueueUnbind { queue, exchange, key, arguments, .. } => {
                (unbind(self.queue_binding(queue, exchange, key, arguments, vhost)?)?, Method::QueueUnbindOk {}, false)
            }
            _ => return Ok(Step::Done),
        };
        let reply = (!no_wait).then_some(reply);
        Ok(match change {
            Some(change) => self.propose(change, Then::Reply(reply), trunk),
            None => self.reply(reply, trunk),
        })
    }

    fn queue_binding(
        &self,
        queue: &[u8],
        exchange: &[u8],
        key: &[u8],
        arguments: Table<'_>,
        vhost: &Vhost,
    ) -> Result<Binding, Refusal> {
        let name = self.queue_name(queue)?;
        if let Ok(queue) = vhost.queue(&name) {
            queue.check_access(&vhost.name, self.id.connection)?;
        }
        let key = if queue.is_empty() && key.is_empty() { name.as_bytes() } else { key };
        binding(Destination::Queue(name.clone()), exchange, key, arguments)
    }
}

fn exchange_name(name: &[u8]) -> Result<Name, Refusal> {
    let name = Some(name_from(name)?).filter(|name| !name.is_empty());
    name.ok_or_else(|| Code::AccessRefused.because("operation not permitted on the default exchange"))
}

fn binding(destination: Destination, source: &[u8], key: &[u8], arguments: Table<'_>) -> Result<Binding, Refusal> {
    Ok(Binding {
        destination,
        source: exchange_name(source)?,
        key: Bytes::copy_from_slice(key),
        arguments: arguments.sorted(),
    })
}
