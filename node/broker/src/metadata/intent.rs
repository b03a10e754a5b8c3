//! From what a client asks for, by whichever protocol, to the change that it needs: `None` if that is in place already.

use std::sync::Arc;

use super::policy::ALTERNATE_EXCHANGE;
use super::{Binding, Change, Destination, ExchangeDefinition, QueueDefinition, QueueKind, Vhost, arguments};
use crate::access::Permission::{Configure, Read, Write};
use crate::access::Principal;
use crate::message::Table;
use crate::{Code, Name, Refusal, Resource};

pub enum Declaration<'a> {
    Existing(&'a Arc<QueueDefinition>),
    New(QueueDefinition),
}

fn require_named(exchange: &str) -> Result<(), Refusal> {
    let refusal = || Code::AccessRefused.because("operation not permitted on the default exchange");
    if exchange.is_empty() { Err(refusal()) } else { Ok(()) }
}

fn named_exchange(arguments: &[u8], argument: &str) -> Option<String> {
    Table::stored(arguments).get(argument)?.text().map(|name| String::from_utf8_lossy(name).into())
}

impl Vhost {
    /// The `kind` in `asked` is the one to take if neither its arguments nor the vhost name any.
    pub fn declaration(&self, by: &Principal, asked: QueueDefinition) -> Result<Declaration<'_>, Refusal> {
        by.check_queue(self, Configure, &asked.name)?;
        let (existing, is_server_named) = (self.queues.get(&asked.name), asked.name.starts_with("amq."));
        // Only a classic queue can be short-lived, so such a one is classic whatever the default.
        let is_short_lived = !asked.outlives_restart() || asked.auto_delete || is_server_named;
        // A change of the default must not lock applications out of the queues that they declared before it.
        let kept = existing.filter(|existing| existing.has_default_kind()).map(|existing| existing.kind);
        let default = if is_short_lived { Some(QueueKind::Classic) } else { kept.or(self.default_queue_kind) };
        let named = arguments::queue_kind(Resource::queue(&self.name, &asked.name), Table::stored(&asked.arguments))?;
        let queue = QueueDefinition { kind: named.or(default).unwrap_or(asked.kind), ..asked };
        if let Some(existing) = existing {
            existing.check_equivalent(&self.name, &queue)?;
            return queue.check(&self.name).map(|()| Declaration::Existing(existing));
        }
        queue.check(&self.name)?;
        if is_server_named && queue.kind != QueueKind::Classic {
            let reason = format!("Cannot declare a server-named queue of type {}", queue.kind);
            return Err(Code::PreconditionFailed.because(reason));
        }
        if let Some(exchange) = named_exchange(&queue.arguments, "x-dead-letter-exchange") {
            by.check_queue(self, Read, &queue.name)?;
            by.check_exchange(self, Write, &exchange)?;
        }
        Ok(Declaration::New(queue))
    }

    pub fn to_declare_exchange(&self, by: &Principal, asked: ExchangeDefinition) -> Result<Option<Change>, Refusal> {
        require_named(&asked.name)?;
        by.check_exchange(self, Configure, &asked.name)?;
        asked.check_arguments(&self.name)?;
        if let Some(existing) = self.exchanges.get(&asked.name) {
            return existing.definition.check_equivalent(&self.name, &asked).map(|()| None);
        }
        Resource::exchange(&self.name, &asked.name).require_unreserved_name()?;
        if let Some(alternate) = named_exchange(&asked.arguments, ALTERNATE_EXCHANGE) {
            by.check_exchange(self, Read, &asked.name)?;
            by.check_exchange(self, Write, &alternate)?;
        }
        Ok(Some(Change::DeclareExchange(asked)))
    }

    pub fn to_delete_exchange(&self, by: &Principal, name: Name, if_unused: bool) -> Result<Option<Change>, Refusal> {
        require_named(&name)?;
        if name.starts_with("amq.") {
            let exchange = Resource::exchange(&self.name, &name);
            return Err(Code::AccessRefused.because(format!("deletion of system {exchange} not allowed")));
        }
        by.check_exchange(self, Configure, &name)?;
        Ok(self.exchanges.contains_key(&name).then_some(Change::DeleteExchange { name, if_unused }))
    }

    pub fn to_bind(&self, by: &Principal, binding: Binding) -> Result<Option<Change>, Refusal> {
        self.check_binding(by, &binding)?;
        Ok((!self.has_binding(&binding)).then_some(Change::Bind(binding)))
    }

    pub fn to_unbind(&self, by: &Principal, binding: Binding) -> Result<Option<Change>, Refusal> {
        self.check_binding(by, &binding)?;
        Ok(self.has_binding(&binding).then_some(Change::Unbind(binding)))
    }

    fn check_binding(&self, by: &Principal, binding: &Binding) -> Result<(), Refusal> {
        require_named(&binding.source)?;
        match &binding.destination {
            Destination::Queue(name) => by.check_queue(self, Write, name)?,
            Destination::Exchange(name) => require_named(name).and_then(|()| by.check_exchange(self, Write, name))?,
        }
        by.check_exchange(self, Read, &binding.source)?;
        by.check_topic(self, Read, &binding.source, &binding.key)
    }
}
