//! The requests, modelled on HTTP, by which RabbitMQ's clients declare topology through the `/management` node.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use leveret_broker::access::Permission;
use leveret_broker::message::amqp10::*;
use leveret_broker::message::{Form, MessageBlock, Table, Traits};
use leveret_broker::metadata::{
    Binding, Change, Declaration, Destination, ExchangeDefinition, ExchangeKind, QueueDefinition, QueueKind,
};
use leveret_broker::queue::{Answer, Request};
use leveret_broker::{Code, Name, Refusal, Resource};

use super::Fault;
use super::address::unescaped;
use super::fault::{PRECONDITION_FAILED, RESOURCE_LIMIT_EXCEEDED};
use super::outbound::Source;
use super::session::{Role, Session, Step};
use crate::trunk::Trunk;
use crate::{Context, Happening, Outgoing, ReplyAddress};

/// As large as a frame of AMQP 0-9-1, which brings the same declarations.
const MAX_REQUEST_BYTES: usize = 128 << 10;

enum Outcome {
    Waiting(Step),
    /// A status, and a value.
    Answered(u16, Vec<u8>),
    /// As in RabbitMQ, this ends the session.
    Unauthorized(Refusal),
}

type Handled = Result<Outcome, Outcome>;

fn answered(status: u16, write: impl FnOnce(&mut Vec<u8>)) -> Outcome {
    let mut value = Vec::new();
    write(&mut value);
    Outcome::Answered(status, value)
}

fn failed(status: u16, reason: &str) -> Outcome {
    answered(status, |out| put(out, reason.into()))
}

fn done() -> Outcome {
    answered(204, |out| put(out, Datum::Null))
}

fn counted(messages: u64) -> Outcome {
    answered(200, |out| put_map(out, |map| _ = map.put("message_count").put(Datum::Ulong(messages))))
}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.code {
            Code::AccessRefused => return Self::Unauthorized(refusal),
            Code::NotFound => 404,
            Code::PreconditionFailed => 409,
            Code::InternalError | Code::ResourceError => 503,
            _ => 400,
        };
        failed(status, &refusal.reason)
    }
}

fn name_in(segment: &str) -> Result<Name, Outcome> {
    let name = unescaped(segment).filter(|name| !name.is_empty() && !name.contains(['\r', '\n']));
    name.ok_or_else(|| failed(400, "a name takes 1 to 255 bytes of UTF-8, and no line breaks"))
}

fn unreserved(resource: Resource<'_>) -> Result<(), Outcome> {
    resource.require_unreserved_name().map_err(|refusal| failed(403, &refusal.reason))
}

/// The values of a request's map, which may have no other keys.
fn values<'a, const N: usize>(body: Datum<'a>, keys: [&str; N]) -> Result<[Datum<'a>; N], Outcome> {
    let is_known = |key: Datum<'_>| keys.iter().any(|known| key.text() == Some(known.as_bytes()));
    match body.items().pairs().find(|(key, _)| !is_known(*key)) {
        Some((key, _)) => {
            Err(failed(400, &format!("bad property '{}'", key.text().unwrap_or_default().escape_ascii())))
        }
        None => Ok(keys.map(|key| body.items().get(key))),
    }
}

fn flag(value: Datum<'_>, default: bool) -> Result<bool, Outcome> {
    match value {
        Datum::Null => Ok(default),
        Datum::Bool(is) => Ok(is),
        _ => Err(failed(400, "a flag must be a boolean")),
    }
}

/// In a binding's location it stands for the arguments.
fn digest(arguments: &[u8]) -> String {
    let hash = (!arguments.is_empty()).then(|| xxhash_rust::xxh3::xxh3_64(arguments).to_be_bytes());
    hash.map(|hash| BASE64_URL_SAFE_NO_PAD.encode(hash)).unwrap_or_default()
}

/// `field` gives a parameter of a query or of a location.
fn binding_of(field: impl Fn(&str) -> Option<Name>) -> Result<Binding, Outcome> {
    let destination = field("dstq").map(Destination::Queue).or(field("dste").map(Destination::Exchange));
    let (Some(destination), Some(source), Some(key)) = (destination, field("src"), field("key")) else {
        return Err(failed(400, "a binding takes a source, a destination and a key, of 255 bytes at most"));
    };
    if source.is_empty() || destination == Destination::Exchange(Name::default()) {
        return Err(failed(403, "operation not permitted on the default exchange"));
    }
    Ok(Binding { destination, source, key: Bytes::copy_from_slice(key.as_bytes()), arguments: Bytes::new() })
}

fn parameter<'a>(list: &'a str, separator: char, name: &str) -> Option<&'a str> {
    list.split(separator).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

fn put_binding(out: &mut Vec<u8>, Binding { destination, source, key, arguments }: &Binding) {
    let (kind, letter, name) = match destination {
        Destination::Queue(name) => ("destination_queue", 'q', name),
        Destination::Exchange(name) => ("destination_exchange", 'e', name),
    };
    let [from, to, by] = [source.as_bytes(), name.as_bytes(), key].map(escaped);
    put_map(out, |map| {
        map.put("source").put(&**source).put(kind).put(&**name).put("binding_key").put(Datum::Text(key));
        put_table(map.put("arguments").slot(), Table::stored(arguments), Datum::Text);
        map.put("location").put(&*format!("/bindings/src={from};dst{letter}={to};key={by};args={}", digest(arguments)));
    });
}

fn described(
    status: u16,
    queue: &QueueDefinition,
    (messages, consumers, leader): (u64, usize, Option<u64>),
    trunk: &Trunk,
    cx: &Context<'_>,
) -> Outcome {
    let members: Vec<_> = queue.placement.members.iter().map(|node| cx.metadata.roster().name_of(*node)).collect();
    answered(status, |out| {
        put_map(out, |map| {
            map.put("name").put(&*queue.name).put("vhost").put(&*trunk.vhost).put("type").put(queue.kind.name());
            map.put("durable").put(queue.durable).put("auto_delete").put(queue.auto_delete);
            map.put("exclusive").put(queue.owner.is_some()).put("message_count").put(Datum::Ulong(messages));
            map.put("consumer_count").put(consumers as u32);
            put_table(map.put("arguments").slot(), Table::stored(&queue.arguments), Datum::Text);
            put_texts(map.put("replicas").slot(), members.iter().map(|name| &**name));
            let leader =
                leader.or(queue.placement.members.first().copied()).map(|node| cx.metadata.roster().name_of(node));
            leader.iter().for_each(|name| _ = map.put("leader").put(&**name));
        });
    })
}

impl Session {
    pub(super) fn serve_request(
        &mut self,
        handle: u32,
        request: &[u8],
        answer: Option<Answer>,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<Step, Fault> {
        // RabbitMQ's Python client puts an empty body first.
        let sections = Sections::parse(request.strip_prefix(b"\x00Sw@").unwrap_or(request))?;
        let [id, _, path, method] = sections.properties.fields();
        let [path, method] = [path, method].map(|text| String::from_utf8_lossy(text.text().unwrap_or_default()));
        let body = sections.contents().next().unwrap_or_default().1.check()?;
        let outcome = match answer {
            _ if request.len() > MAX_REQUEST_BYTES => {
                Err(failed(413, &format!("a request takes {MAX_REQUEST_BYTES} bytes at most")))
            }
            Some(Answer::Refused(refusal)) if refusal.code == Code::NotFound => Err(failed(400, &refusal.reason)),
            Some(Answer::Refused(refusal)) => Err(refusal.into()),
            answer => self.route_request((&method, &path), body, answer, trunk, cx),
        };
        let (status, value) = match outcome.unwrap_or_else(|outcome| outcome) {
            Outcome::Waiting(step) => return Ok(step),
            Outcome::Unauthorized(refusal) => return Err(refusal.into()),
            Outcome::Answered(status, value) => (status, value),
        };
        let mut response = Vec::new();
        put_list(put_descriptor(&mut response, section::PROPERTIES), |fields| {
            fields
                .put(Datum::Null)
                .put(Datum::Null)
                .put(Datum::Null)
                .put(&*status.to_string())
                .put(Datum::Null)
                .put(id);
        });
        put_map(put_descriptor(&mut response, section::APPLICATION_PROPERTIES), |map| {
            _ = map.put("http:response").put("1.1")
        });
        put_descriptor(&mut response, section::VALUE).extend_from_slice(&value);
        self.respond(handle, MessageBlock::of_one(&response, Traits { is_transient: true, form: Form::Raw }))
    }

    /// On the link that is paired with the request's, by having its name.
    fn respond(&mut self, asked_on: u32, response: MessageBlock) -> Result<Step, Fault> {
        let name = self.links.get(&asked_on).map(|link| link.name.clone());
        for (handle, link) in self.links.iter_mut().filter(|(_, link)| Some(&link.name) == name.as_ref()) {
            if let Role::Outbound(outbound) = &mut link.role
                && let Source::Management = outbound.source
            {
                self.touched.insert(*handle);
                let unread = || Fault::new(RESOURCE_LIMIT_EXCEEDED, "too many management responses wait for credit");
                return outbound.reply(response).then_some(Step::Done).ok_or_else(unread);
            }
        }
        Err(Fault::new(PRECONDITION_FAILED, "received transfer on half open management link pair"))
    }

    fn route_request(
        &mut self,
        (method, uri): (&str, &str),
        body: Datum<'_>,
        answer: Option<Answer>,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Handled {
        let ((path, query), vhost, by) = (uri.split_once('?').unwrap_or((uri, "")), trunk.vhost(cx)?, &trunk.principal);
        let change = match (method, &path.splitn(5, '/').collect::<Vec<_>>()[..]) {
            ("GET", ["", "queues", name]) => return self.show_queue(&name_in(name)?, answer, trunk, cx),
            ("PUT", ["", "queues", name]) => return self.declare_queue(name_in(name)?, body, answer, trunk, cx),
            ("DELETE", ["", "queues", name]) => return self.empty_queue(&name_in(name)?, true, answer, trunk, cx),
            ("DELETE", ["", "queues", name, "messages"]) => {
                return self.empty_queue(&name_in(name)?, false, answer, trunk, cx);
            }
            ("GET", ["", "bindings"]) => {
                let binding = binding_of(|name| unescaped(&parameter(query, '&', name)?.replace('+', " ")))?;
                let list =
                    |list: &mut Compound<'_>| vhost.siblings_of(&binding).for_each(|it| put_binding(list.slot(), it));
                return Ok(answered(200, |out| put_list(out, list)));
            }
            _ if answer.is_some() => None,
            ("PUT" | "DELETE", ["", "exchanges", ""]) => {
                return Err(failed(403, "operation not permitted on the default exchange"));
            }
            ("PUT", ["", "exchanges", name]) => {
                let [kind, durable, auto_delete, internal, arguments] =
                    values(body, ["type", "durable", "auto_delete", "internal", "arguments"])?;
                let (name, arguments) = (name_in(name)?, table_of(arguments.items()).into());
                vhost.exchange(&name).map(drop).or_else(|_| unreserved(Resource::exchange(&vhost.name, &name)))?;
                let kind =
                    ExchangeKind::parse(kind.text().unwrap_or(b"direct")).map_err(|it| failed(400, &it.reason))?;
                let (durable, auto_delete, internal) =
                    (flag(durable, true)?, flag(auto_delete, false)?, flag(internal, false)?);
                vhost.to_declare_exchange(
                    by,
                    ExchangeDefinition { name, kind, durable, auto_delete, internal, arguments },
                )?
            }
            ("DELETE", ["", "exchanges", name]) => {
                let name = name_in(name)?;
                unreserved(Resource::exchange(&vhost.name, &name))?;
                vhost.to_delete_exchange(by, name, false)?
            }
            ("POST", ["", "bindings"]) => {
                let [source, queue, exchange, key, arguments] =
                    values(body, ["source", "destination_queue", "destination_exchange", "binding_key", "arguments"])?;
                let fields = [("src", source), ("dstq", queue), ("dste", exchange), ("key", key)];
                let text = |name: &str| fields.iter().find(|field| field.0 == name)?.1.text();
                let binding = binding_of(|name| unescaped(&escaped(text(name)?)))?;
                check_owner(&binding, trunk, cx)?;
                vhost.to_bind(
                    by,
                    Binding { arguments: Table::stored(&table_of(arguments.items())).sorted(), ..binding },
                )?
            }
            ("DELETE", ["", "bindings", location]) => {
                let binding = binding_of(|name| unescaped(parameter(location, ';', name)?))?;
                check_owner(&binding, trunk, cx)?;
                let wanted = parameter(location, ';', "args").unwrap_or_default();
                let found = vhost.siblings_of(&binding).find(|it| digest(&it.arguments) == wanted).cloned();
                vhost.to_unbind(by, found.clone().unwrap_or(binding))?.filter(|_| found.is_some())
            }
            ("PUT", ["", "auth", "tokens"]) => {
                let token = body.binary().ok_or_else(|| failed(400, "a token must be a binary"))?;
                return Ok(if trunk.renew_token(token)? { done() } else { Outcome::Waiting(Step::AwaitingVerdict) });
            }
            _ => return Err(failed(404, "there is no such method or resource")),
        };
        Ok(change.map_or_else(done, |change| Outcome::Waiting(self.propose(change, trunk))))
    }

    fn show_queue(&mut self, name: &Name, answer: Option<Answer>, trunk: &mut Trunk, cx: &Context<'_>) -> Handled {
        let missing = || failed(404, &format!("{} not found", Resource::queue(&trunk.vhost, name)));
        match (ReplyAddress::decode(name.as_bytes()), trunk.vhost(cx)?.queue(name), answer) {
            (Some(at), _, None) => {
                trunk.outgoing.push(Outgoing::FindRequester { at, from: self.id });
                Ok(Outcome::Waiting(Step::Asked(1)))
            }
            (Some(_), _, Some(Answer::Counted { consumers: 1, .. })) => {
                let plain = QueueDefinition::durable(name.clone(), QueueKind::Classic);
                Ok(described(
                    200,
                    &QueueDefinition { durable: false, auto_delete: true, owner: Some(0), ..plain },
                    (0, 1, None),
                    trunk,
                    cx,
                ))
            }
            (Some(_), ..) | (_, Err(_), _) => Err(missing()),
            (_, Ok(queue), Some(Answer::Counted { messages, consumers })) => Ok(described(
                if self.progress.declared.is_some() { 201 } else { 200 },
                queue,
                (messages, consumers, self.progress.leader),
                trunk,
                cx,
            )),
            (_, Ok(queue), Some(Answer::Replicas { leader, .. })) => {
                self.progress.leader = leader;
                Ok(Outcome::Waiting(self.ask(queue.id, Request::Count, trunk)))
            }
            (_, Ok(queue), _) if queue.placement.members.len() > 1 => {
                trunk.outgoing.push(Outgoing::FindReplicas { queue: queue.id, from: self.id });
                Ok(Outcome::Waiting(Step::Asked(1)))
            }
            (_, Ok(queue), _) => Ok(Outcome::Waiting(self.ask(queue.id, Request::Count, trunk))),
        }
    }

    fn declare_queue(
        &mut self,
        name: Name,
        body: Datum<'_>,
        answer: Option<Answer>,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Handled {
        let [durable, auto_delete, exclusive, arguments] =
            values(body, ["durable", "auto_delete", "exclusive", "arguments"])?;
        unreserved(Resource::queue(&trunk.vhost, &name))?;
        let (durable, auto_delete) = (flag(durable, true)?, flag(auto_delete, false)?);
        let (owner, arguments) =
            (flag(exclusive, false)?.then_some(trunk.connection), table_of(arguments.items()).into());
        let plain = QueueDefinition::durable(name.clone(), trunk.settings.default_queue_kind);
        answer.is_none().then(|| trunk.happened(Happening::QueueDeclared));
        match trunk
            .vhost(cx)?
            .declaration(&trunk.principal, QueueDefinition { durable, auto_delete, owner, arguments, ..plain })?
        {
            Declaration::Existing(_) => self.show_queue(&name, answer, trunk, cx),
            Declaration::New(queue) => {
                self.progress.declared = Some(name);
                Ok(Outcome::Waiting(self.propose(Change::DeclareQueue(queue), trunk)))
            }
        }
    }

    /// Purges or deletes it.
    fn empty_queue(
        &mut self,
        name: &Name,
        deletes: bool,
        answer: Option<Answer>,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Handled {
        let (vhost, permission) = (trunk.vhost(cx)?, if deletes { Permission::Configure } else { Permission::Read });
        trunk.principal.check_queue(vhost, permission, name)?;
        let queue = match (answer, vhost.queue(name)) {
            (Some(Answer::Counted { messages, .. }), _) => return Ok(counted(messages)),
            (_, Err(_)) if deletes => return Ok(counted(0)),
            (_, queue) => queue?,
        };
        queue.check_access(&vhost.name, trunk.connection)?;
        let request = if deletes {
            queue.refuse_if_hidden(&vhost.name)?;
            Request::Delete { if_unused: false, if_empty: false, by: trunk.principal.name.clone() }
        } else {
            queue.id_unless_stream(&vhost.name, "purge").map(|_| Request::Purge)?
        };
        Ok(Outcome::Waiting(self.ask(queue.id, request, trunk)))
    }
}

fn check_owner(binding: &Binding, trunk: &Trunk, cx: &Context<'_>) -> Result<(), Refusal> {
    let Destination::Queue(name) = &binding.destination else { return Ok(()) };
    trunk.vhost(cx)?.queue(name).map_or(Ok(()), |queue| queue.check_access(&trunk.vhost, trunk.connection))
}
