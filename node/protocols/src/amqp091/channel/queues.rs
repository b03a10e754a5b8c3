//! Declaring, purging, deleting and getting from queues.

use std::sync::Arc;

use bytes::Bytes;
use leveret_broker::access::Permission;
use leveret_broker::metadata::{Change, Declaration, QueueDefinition};
use leveret_broker::queue::Request;
use leveret_broker::{Code, Name, Refusal, Resource};

use super::consuming::timeout_of;
use super::{Channel, Step, Then};
use crate::amqp091::method::Method;
use crate::names::random_name;
use crate::trunk::Trunk;
use crate::{Context, Outgoing, ReplyAddress};

/// A queue's or exchange's name. Line breaks are dropped, as RabbitMQ drops them.
pub fn name_from(bytes: &[u8]) -> Result<Name, Refusal> {
    match str::from_utf8(bytes) {
        Ok(name) => Ok(name.replace(['\r', '\n'], "").into()),
        Err(_) => Err(Code::PreconditionFailed.because(format!("name '{}' is not valid UTF-8", bytes.escape_ascii()))),
    }
}

impl Channel {
    /// An empty name stands for the queue that the channel declared last.
    pub(super) fn queue_name(&self, name: &[u8]) -> Result<Name, Refusal> {
        if name.is_empty() {
            return self.last_declared.clone().ok_or_else(|| Code::NotFound.because("no previously declared queue"));
        }
        name_from(name)
    }

    /// The permission is checked first, so that a user without it cannot tell which queues there are.
    pub(super) fn permitted_queue<'a>(
        &self,
        permission: Permission,
        name: &[u8],
        trunk: &Trunk,
        cx: &Context<'a>,
    ) -> Result<&'a Arc<QueueDefinition>, Refusal> {
        trunk.principal.check_queue(trunk.vhost(cx)?, permission, &self.queue_name(name)?)?;
        self.existing_queue(name, trunk, cx)
    }

    fn existing_queue<'a>(
        &self,
        name: &[u8],
        trunk: &Trunk,
        cx: &Context<'a>,
    ) -> Result<&'a Arc<QueueDefinition>, Refusal> {
        let queue = trunk.vhost(cx)?.queue(&self.queue_name(name)?)?;
        queue.check_access(&trunk.vhost, trunk.connection).map(|()| queue)
    }

    pub(super) fn declare_queue(
        &mut self,
        method: Method<'_>,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<Step, Refusal> {
        let Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, no_wait, arguments, .. } = method
        else {
            return Ok(Step::Done);
        };
        if let Some(at) = ReplyAddress::decode(queue) {
            trunk.outgoing.push(Outgoing::FindRequester { at, from: self.id });
            return Ok(Step::Asked(Then::RequesterSought { name: name_from(queue)?, no_wait }));
        }
        if queue == ReplyAddress::PSEUDO_QUEUE {
            return Ok(
                self.reply((!no_wait).then_some(Method::QueueDeclareOk { queue, messages: 0, consumers: 1 }), trunk)
            );
        }
        if passive {
            let queue = self.existing_queue(queue, trunk, cx)?;
            return Ok(self.ask(
                queue.id,
                Request::Count,
                Then::QueueDeclared { name: queue.name.clone(), no_wait },
                trunk,
            ));
        }
        let given = name_from(queue)?;
        Resource::queue(&trunk.vhost, &given).require_unreserved_name()?;
        let name: Name = if given.is_empty() { random_name("amq.gen-", cx).into() } else { given };
        let (owner, arguments) = (exclusive.then_some(trunk.connection), Bytes::copy_from_slice(arguments.as_bytes()));
        let plain = QueueDefinition::durable(name.clone(), trunk.settings.default_queue_kind);
        let asked = QueueDefinition { durable, auto_delete, owner, arguments, ..plain };
        let then = Then::QueueDeclared { name, no_wait };
        Ok(match trunk.vhost(cx)?.declaration(&trunk.principal, asked)? {
            Declaration::Existing(queue) => self.ask(queue.id, Request::Count, then, trunk),
            Declaration::New(queue) => self.propose(Change::DeclareQueue(queue), then, trunk),
        })
    }

    pub(super) fn purge(
        &mut self,
        queue: &[u8],
        no_wait: bool,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<Step, Refusal> {
        let queue =
            self.permitted_queue(Permission::Read, queue, trunk, cx)?.id_unless_stream(&trunk.vhost, "queue.purge")?;
        Ok(self.ask(queue, Request::Purge, Then::Purged { no_wait }, trunk))
    }

    pub(super) fn get(
        &mut self,
        queue: &[u8],
        no_ack: bool,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<Step, Refusal> {
        let definition = self.permitted_queue(Permission::Read, queue, trunk, cx)?;
        definition.refuse_if_hidden(&trunk.vhost)?;
        let (queue, timeout) =
            (definition.id_unless_stream(&trunk.vhost, "basic.get")?, (!no_ack).then(|| timeout_of(definition, trunk)));
        Ok(self.ask(queue, Request::Get, Then::Got { queue, timeout }, trunk))
    }

    pub(super) fn delete_queue(
        &mut self,
        queue: &[u8],
        request: Request,
        no_wait: bool,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<Step, Refusal> {
        let (vhost, name) = (trunk.vhost(cx)?, self.queue_name(queue)?);
        trunk.principal.check_queue(vhost, Permission::Configure, &name)?;
        let Ok(queue) = vhost.queue(&name) else {
            return Ok(self.reply((!no_wait).then_some(Method::QueueDeleteOk { messages: 0 }), trunk));
        };
        queue.check_access(&trunk.vhost, trunk.connection)?;
        queue.refuse_if_hidden(&trunk.vhost)?;
        Ok(self.ask(queue.id, request, Then::Deleted { no_wait }, trunk))
    }
}
