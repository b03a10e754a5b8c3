//! From an `attach` to a link: finding its queue or exchange, declaring what it asks for, and subscribing.

use std::sync::Arc;

use bytes::Bytes;
use leveret_broker::access::Permission;
use leveret_broker::message::amqp10::{
    Compound, Datum, Items, put_descriptor, put_list, put_map, put_symbols, queue_address,
};
use leveret_broker::metadata::{Binding, Change, Declaration, Destination, QueueDefinition, QueueKind};
use leveret_broker::queue::{Answer, ChannelId, ConsumerId, Request, StreamStart, Subscription};
use leveret_broker::{Name, Resource};

use super::address::{Address, MANAGEMENT};
use super::fault::{FRAMING_ERROR, NOT_IMPLEMENTED, UNAUTHORIZED};
use super::frame::{self, ATTACH, COORDINATOR, DELETE_ON_CLOSE, RELEASED, SOURCE, TARGET, described};
use super::inbound::{Inbound, Target, is_requester};
use super::outbound::{Outbound, Source};
use super::session::{Link, Role, Session, Step};
use super::{Fault, filters};
use crate::names::random_name;
use crate::trunk::Trunk;
use crate::{ConsumerDescription, Context, Happening, Outgoing, ReplyAddress};

const SETTLED: u8 = 1;
const OUTCOMES: [&str; 4] = ["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];
const VOLATILE: &str = "rabbitmq:volatile-queue";

/// What a task has done so far.
#[derive(Default)]
pub struct Progress {
    /// The queue that it has declared.
    pub declared: Option<Name>,
    pub leader: Option<u64>,
    /// The filters in force, and whether the queue is a stream.
    subscribed: Option<(Vec<u8>, bool)>,
}

/// How an attach stops short of a link.
enum Halt {
    Waiting(Step),
    Refused(Fault),
}

impl<Cause: Into<Fault>> From<Cause> for Halt {
    fn from(cause: Cause) -> Self {
        Self::Refused(cause.into())
    }
}

struct Attach<'a> {
    fields: [Datum<'a>; 14],
    handle: u32,
    is_receiver: bool,
    /// The node's end of the link.
    terminus: [Datum<'a>; 11],
}

impl<'a> Attach<'a> {
    fn address(&self) -> Option<&'a [u8]> {
        self.terminus[0].text()
    }

    fn is_dynamic(&self) -> bool {
        self.terminus[4].is_true()
    }

    fn is_presettled(&self) -> bool {
        self.fields[3].to() == Some(SETTLED)
    }

    fn wants_replies(&self) -> bool {
        self.is_dynamic() && self.terminus[10].multiple().any(|it| it.text() == Some(VOLATILE.as_bytes()))
    }

    fn check(&self) -> Result<(), Fault> {
        let [.., source, target, unsettled, _, _, _, _, _, _] = self.fields;
        let (own, code) = if self.is_receiver { (source, SOURCE) } else { (target, TARGET) };
        match () {
            () if described(target, COORDINATOR).is_some() => {
                Err(Fault::new(NOT_IMPLEMENTED, "Transactions not supported"))
            }
            () if !unsettled.items().is_empty() => Err(Fault::new(NOT_IMPLEMENTED, "Link recovery not supported")),
            () if self.wants_replies() && !self.is_presettled() => {
                Err(Fault::new(NOT_IMPLEMENTED, "direct replies need snd-settle-mode settled"))
            }
            () => described(own, code).map(drop).ok_or_else(|| Fault::missing("the terminus")),
        }
    }

    /// `terminus` writes the node's own. Without it the link is refused.
    fn answer(&self, channel: u16, terminus: Option<&dyn Fn(&mut Compound<'_>)>, is_stream: bool, trunk: &mut Trunk) {
        let [name, _, _, send_mode, receive_mode, source, target, _, _, _, max_bytes, _, _, properties] = self.fields;
        let put_own = |fields: &mut Compound<'_>, code| match terminus {
            Some(terminus) => put_list(put_descriptor(fields.slot(), code), terminus),
            None => _ = fields.put(Datum::Null),
        };
        frame::put(trunk.output.open(), channel, ATTACH, |fields| {
            fields.put(name).put(self.handle).put(!self.is_receiver);
            if self.is_receiver {
                put_own(fields.put(Datum::Ubyte(self.is_presettled().into())).put(receive_mode), SOURCE);
                fields.put(target).put(Datum::Null).put(Datum::Null).put(0).put(max_bytes);
            } else {
                put_own(fields.put(send_mode).put(Datum::Ubyte(0)).put(source), TARGET);
                fields.put(Datum::Null).put(Datum::Null).put(Datum::Null);
                fields.put(Datum::Ulong(trunk.settings.max_message_bytes as u64));
            }
            if is_stream {
                put_symbols(fields.slot(), ["AMQP_FILTEX_PROP_V1_0", "AMQP_FILTEX_SQL_V1_0"]);
            } else if self.address() == Some(MANAGEMENT) {
                fields.put(Datum::Null).put(Datum::Null).put(properties);
            }
        });
    }

    /// `made` is the name of a dynamic one.
    fn put_terminus(&self, fields: &mut Compound<'_>, made: Option<&[u8]>, filters: Option<&[u8]>) {
        if let Some(name) = made {
            fields.put(&*queue_address(name)).put(0).put(Datum::Symbol(b"link-detach")).put(0).put(true);
            put_map(fields.slot(), |properties| {
                put_list(
                    put_descriptor(properties.put(Datum::Symbol(b"lifetime-policy")).slot(), DELETE_ON_CLOSE),
                    |_| {},
                );
                put_symbols(properties.put(Datum::Symbol(b"supported-dist-modes")).slot(), ["move"]);
            });
        } else {
            self.terminus[..6].iter().for_each(|field| _ = fields.put(*field));
        }
        if self.is_receiver {
            fields.put(if made.is_some() { Datum::Symbol(b"move") } else { self.terminus[6] });
            fields.put(filters.filter(|_| !self.terminus[7].is_null()).map(Datum::stored));
            put_list(put_descriptor(fields.slot(), RELEASED), |_| {});
            put_symbols(fields.slot(), OUTCOMES);
        }
        fields.put(self.terminus[if self.is_receiver { 10 } else { 6 }]);
    }
}

impl Session {
    pub(super) fn attach(
        &mut self,
        fields: Items<'_>,
        answer: Option<Answer>,
        incarnation: &mut u32,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<Step, Fault> {
        let fields: [Datum<'_>; 14] = fields.fields();
        let (handle, is_receiver) = (fields[1].to().ok_or_else(|| Fault::missing("handle"))?, fields[2].is_true());
        let terminus =
            fields[if is_receiver { 5 } else { 6 }].described(frame::NAMES).unwrap_or_default().1.items().fields();
        let attach = Attach { fields, handle, is_receiver, terminus };
        if answer.is_none() {
            let (limit, name) =
                (trunk.settings.max_links_per_session - 1, fields[0].text().ok_or_else(|| Fault::missing("name"))?);
            if handle > limit {
                return Err(Fault::new(
                    FRAMING_ERROR,
                    format!("link handle value ({handle}) exceeds maximum link handle value ({limit})"),
                ));
            }
            if self.links.contains_key(&handle) {
                return Err(Fault::new("amqp:session:handle-in-use", format!("handle {handle} is in use")));
            }
            *incarnation = incarnation.wrapping_add(1);
            let (id, name) = (ChannelId { incarnation: *incarnation, ..self.id }, Bytes::copy_from_slice(name));
            trunk.partial_bytes += name.len();
            self.handles.insert(id.incarnation, handle);
            self.links.insert(
                handle,
                Link { id, name, role: Role::Detached, has_failed: false, has_said_so: false, own_queue: None },
            );
        }
        match self.try_to_attach(&attach, answer, trunk, cx) {
            Ok(()) => _ = self.touched.insert(handle),
            Err(Halt::Waiting(step)) => return Ok(step),
            Err(Halt::Refused(fault)) => {
                attach.answer(self.id.number, None, false, trunk);
                self.change(handle, |link| link.role = Role::Detached);
                self.fail_link(handle, fault);
            }
        }
        Ok(Step::Done)
    }

    fn change(&mut self, handle: u32, change: impl FnOnce(&mut Link)) {
        self.links.get_mut(&handle).map(change);
    }

    fn try_to_attach(
        &mut self,
        attach: &Attach<'_>,
        answer: Option<Answer>,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Halt> {
        attach.check()?;
        if let Some(Answer::Refused(refusal)) = answer {
            return Err(refusal.into());
        }
        let mut made = None;
        if !attach.is_receiver {
            let target = self.target(attach, trunk, cx)?;
            self.change(attach.handle, |link| {
                link.role = Role::Inbound(Inbound::new(target, attach.fields[9].to().unwrap_or(0)))
            });
        } else if attach.address() == Some(MANAGEMENT) {
            self.deliver_from(attach, Source::Management, true);
        } else if attach.wants_replies() {
            let address = ReplyAddress {
                node: cx.origin.node,
                channel: self.links[&attach.handle].id,
                secret: (cx.origin.random)(),
            };
            trunk.outgoing.push(Outgoing::TakeReplies(address, true));
            self.deliver_from(attach, Source::Replies(address), true);
            made = Some(address.encode());
        } else if let Some(Answer::Subscribed(_)) = answer {
            self.change(attach.handle, |link| {
                let Role::Outbound(outbound) = &mut link.role else { return };
                outbound.is_subscribed = true;
                let consumer = outbound.consumer().cloned().map(Box::new);
                consumer
                    .into_iter()
                    .for_each(|consumer| trunk.happened(Happening::ConsumerAdded(link.id.number, consumer)));
            });
        } else {
            return Err(self.subscribe(attach, answer, trunk, cx).map_or_else(|halt| halt, Halt::Waiting));
        }
        let own_queue = self.links[&attach.handle].own_queue.as_deref().filter(|_| attach.is_dynamic());
        let (made, subscribed) = (made.as_deref().or(own_queue.map(str::as_bytes)), self.progress.subscribed.as_ref());
        let terminus =
            |fields: &mut Compound<'_>| attach.put_terminus(fields, made, subscribed.map(|(filters, _)| &filters[..]));
        attach.answer(self.id.number, Some(&terminus), subscribed.is_some_and(|(_, is_stream)| *is_stream), trunk);
        Ok(())
    }

    fn deliver_from(&mut self, attach: &Attach<'_>, source: Source, is_presettled: bool) {
        let max_bytes = attach.fields[10].to().filter(|bytes| *bytes > 0).unwrap_or(u64::MAX);
        self.change(attach.handle, |link| link.role = Role::Outbound(Outbound::new(source, is_presettled, max_bytes)));
    }

    fn declare(&self, asked: QueueDefinition, trunk: &mut Trunk, cx: &Context<'_>) -> Result<(), Halt> {
        let vhost = trunk.vhost(cx)?;
        match vhost.queue(&asked.name).is_err().then(|| vhost.declaration(&trunk.principal, asked)).transpose()? {
            Some(Declaration::New(queue)) => Err(Halt::Waiting(self.propose(Change::DeclareQueue(queue), trunk))),
            _ => Ok(()),
        }
    }

    /// An exclusive one, which goes with the link.
    fn own_queue(&mut self, attach: &Attach<'_>, trunk: &mut Trunk, cx: &Context<'_>) -> Result<Name, Halt> {
        let name = self.progress.declared.get_or_insert_with(|| random_name("amq.dyn-", cx).into()).clone();
        self.change(attach.handle, |link| link.own_queue = Some(name.clone()));
        let plain = QueueDefinition::durable(name.clone(), QueueKind::Classic);
        self.declare(QueueDefinition { owner: Some(trunk.connection), ..plain }, trunk, cx).map(|()| name)
    }

    /// With any queue that it names declared, if it is to be.
    fn address(&mut self, attach: &Attach<'_>, trunk: &mut Trunk, cx: &Context<'_>) -> Result<Address, Halt> {
        if attach.is_dynamic() {
            return self.own_queue(attach, trunk, cx).map(Address::Queue);
        }
        let address = Address::of_terminus(attach.address().unwrap_or_default(), attach.is_receiver)?;
        if let Address::AnyQueue(name) = &address
            && !is_requester(name)
            && trunk.vhost(cx)?.queue(name).is_err()
        {
            Resource::queue(&trunk.vhost, name).require_unreserved_name()?;
            let plain = QueueDefinition::durable(name.clone(), trunk.settings.default_queue_kind);
            self.declare(QueueDefinition { durable: attach.terminus[1].integer() > Some(0), ..plain }, trunk, cx)?;
        }
        Ok(address)
    }

    fn target(&mut self, attach: &Attach<'_>, trunk: &mut Trunk, cx: &Context<'_>) -> Result<Target, Halt> {
        match attach.address() {
            Some(MANAGEMENT) => return Ok(Target::Management),
            None if !attach.is_dynamic() => return Ok(Target::Anonymous),
            _ => {}
        }
        let (address, vhost) = (self.address(attach, trunk, cx)?, trunk.vhost(cx)?);
        let exchange = if let Address::Exchange(name, _) = &address { name } else { "" };
        trunk.principal.check_exchange(vhost, Permission::Write, exchange)?;
        match &address {
            Address::Queue(name) | Address::AnyQueue(name) if !is_requester(name) => {
                vhost.queue(name)?.refuse_if_hidden(&vhost.name)?
            }
            Address::Exchange(name, _) if !name.is_empty() && vhost.exchange(name)?.definition.internal => {
                let exchange = Resource::exchange(&vhost.name, name);
                return Err(Fault::new(UNAUTHORIZED, format!("forbidden to publish to internal {exchange}")).into());
            }
            _ => {}
        }
        Ok(Target::Fixed(address))
    }

    fn source<'a>(
        &mut self,
        attach: &Attach<'_>,
        trunk: &mut Trunk,
        cx: &Context<'a>,
    ) -> Result<&'a Arc<QueueDefinition>, Halt> {
        let vhost = trunk.vhost(cx)?;
        let name = match self.address(attach, trunk, cx)? {
            Address::Queue(name) | Address::AnyQueue(name) => name,
            Address::Exchange(source, key) => {
                trunk.principal.check_exchange(vhost, Permission::Read, &source)?;
                vhost.exchange(&source)?;
                let (name, key) =
                    (self.own_queue(attach, trunk, cx)?, Bytes::copy_from_slice(key.unwrap_or_default().as_bytes()));
                let binding =
                    Binding { destination: Destination::Queue(name.clone()), source, key, arguments: Bytes::new() };
                if let Some(change) = vhost.to_bind(&trunk.principal, binding)? {
                    return Err(Halt::Waiting(self.propose(change, trunk)));
                }
                name
            }
        };
        trunk.principal.check_queue(vhost, Permission::Read, &name)?;
        let queue = vhost.queue(&name)?;
        queue.check_access(&vhost.name, trunk.connection)?;
        Ok(queue.refuse_if_hidden(&vhost.name).map(|()| queue)?)
    }

    fn subscribe(
        &mut self,
        attach: &Attach<'_>,
        answer: Option<Answer>,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<Step, Halt> {
        let queue = self.source(attach, trunk, cx)?;
        let wishes = filters::wishes(attach.terminus[7].items(), attach.fields[13].items(), &trunk.vhost, queue)?;
        let (is_stream, arguments) = (queue.kind == QueueKind::Stream, wishes.arguments);
        let start =
            if let Some(Answer::Located(offset)) = answer { StreamStart::Offset(offset) } else { arguments.start };
        if is_stream && !matches!(start, StreamStart::First | StreamStart::Offset(_)) {
            return Ok(self.ask(queue.id, Request::Locate(start), trunk));
        }
        let (link, no_ack) = (&self.links[&attach.handle], attach.is_presettled());
        let (id, tag) =
            (ConsumerId(link.id.incarnation.into()), link.name.slice(..link.name.len().min(u8::MAX.into())));
        let consumer = Box::new(ConsumerDescription {
            id,
            tag,
            queue: queue.id,
            queue_name: queue.name.clone(),
            no_ack,
            is_exclusive: false,
            prefetch: 0,
            timeout_ms: 0,
            arguments: wishes.table.into(),
        });
        self.deliver_from(attach, Source::Queue { consumer, is_stream }, no_ack);
        self.progress.subscribed = Some((wishes.in_force, is_stream));
        let (priority, filter) = (arguments.priority, arguments.filter);
        let subscription = Subscription { id, is_metered: true, priority, start, filter, ..Subscription::default() };
        Ok(self.ask(queue.id, Request::Consume(subscription), trunk))
    }
}
