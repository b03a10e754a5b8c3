//! The events that tell of changes to the metadata. None holds a password or a parameter's value, which may be one.

use super::{Annotation, Author, Binding, Change, Command, Limit, Metadata, Provision, QueueDefinition};
use crate::event::Event;
use crate::message::{Table, Value};

const APPLY_TO: [&str; 6] = ["all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams"];

fn table(fields: &[u8]) -> Value<'_> {
    Value::Table(Table::stored(fields))
}

impl Command {
    /// Those of queues are left to [`QueueDefinition::event`], since any command may take queues along.
    pub fn events(&self, before: &Metadata) -> Vec<Event> {
        match self {
            Self::Change { vhost, change } => change.event(vhost).into_iter().collect(),
            Self::Provide(provisions) => provisions.iter().flat_map(|provision| provision.events(before)).collect(),
            Self::Found { .. } | Self::Cluster(_) | Self::Disconnected { .. } | Self::Site(_) => Vec::new(),
        }
    }
}

impl QueueDefinition {
    pub fn event(&self, key: &'static str, vhost: &str) -> Event {
        let event = Event::new(key)
            .text("name", &self.name)
            .text("vhost", vhost)
            .text("type", format!("rabbit_{}_queue", self.kind.name()));
        let event = event.with("durable", Value::Bool(self.durable)).with("auto_delete", Value::Bool(self.auto_delete));
        event.with("exclusive", Value::Bool(self.owner.is_some())).with("arguments", table(&self.arguments))
    }
}

impl Binding {
    fn event(&self, key: &'static str) -> Event {
        let (kind, destination) = self.destination.kind_and_name();
        let event = Event::new(key).text("source_name", &self.source).text("source_kind", "exchange");
        let event = event.text("destination_name", destination).text("destination_kind", kind);
        event.with("routing_key", Value::Text(&self.key)).with("arguments", table(&self.arguments))
    }
}

impl Change {
    fn event(&self, vhost: &str) -> Option<Event> {
        let of_policy = |key, author: &Author, name: &str| {
            let component = if *author == Author::User { "policy" } else { "operator_policy" };
            Event::new(key).text("name", name).text("component", component)
        };
        let event = match self {
            Self::DeclareQueue(_) | Self::DeleteQueue { .. } => return None,
            Self::DeclareExchange(exchange) => Event::new("exchange.created")
                .text("name", &exchange.name)
                .text("type", exchange.kind.name())
                .with("durable", Value::Bool(exchange.durable))
                .with("auto_delete", Value::Bool(exchange.auto_delete))
                .with("internal", Value::Bool(exchange.internal))
                .with("arguments", table(&exchange.arguments)),
            Self::DeleteExchange { name, .. } => Event::new("exchange.deleted").text("name", name),
            Self::Bind(binding) => binding.event("binding.created"),
            Self::Unbind(binding) => binding.event("binding.deleted"),
            Self::SetPolicy(author, policy) => of_policy("policy.set", author, &policy.name)
                .text("pattern", &policy.pattern)
                .text("apply-to", APPLY_TO[policy.apply_to as usize])
                .with("priority", Value::Integer(policy.priority))
                .with("definition", table(&policy.definition)),
            Self::ClearPolicy(author @ Author::User, name) => of_policy("policy.cleared", author, name),
            Self::ClearPolicy(author, name) => of_policy("operator.policy.cleared", author, name),
        };
        Some(event.text("vhost", vhost))
    }
}

impl Provision {
    fn events(&self, before: &Metadata) -> Vec<Event> {
        let either = |is_set: bool, set, cleared| Event::new(if is_set { set } else { cleared });
        let parameter = |is_set, component: &str, name: &str| {
            either(is_set, "parameter.set", "parameter.cleared").text("component", component).text("name", name)
        };
        vec![match self {
            Self::PutUser(user) => {
                let first = match before.user(&user.name) {
                    None => Some(Event::new("user.created")),
                    Some(old) if old.password == user.password => None,
                    Some(_) => Some(either(user.password.is_set(), "user.password.changed", "user.password.cleared")),
                };
                let events = first.into_iter().chain([Event::new("user.tags.set").texts("tags", &user.tags)]);
                return events.map(|event| event.text("name", &user.name)).collect();
            }
            Self::DeleteUser(name) => Event::new("user.deleted").text("name", name),
            Self::PutVhost { name, profile, .. } => {
                let event = either(before.vhost(name).is_none(), "vhost.created", "vhost.updated").text("name", name);
                let event = event.text("description", &profile.description).texts("tags", &profile.tags);
                event.with("protected_from_deletion", Value::Bool(profile.is_protected_from_deletion))
            }
            Self::DeleteVhost(name) => Event::new("vhost.deleted").text("name", name),
            Self::Permissions { vhost, user, permissions } => {
                let event = either(permissions.is_some(), "permission.created", "permission.deleted");
                permissions.iter().fold(event.text("user", user).text("vhost", vhost), |event, it| {
                    event.text("configure", &it.configure).text("write", &it.write).text("read", &it.read)
                })
            }
            Self::TopicPermissions { vhost, user, exchange, permissions } => {
                let event = either(permissions.is_some(), "topic.permission.created", "topic.permission.deleted");
                let event = event.text("user", user).text("vhost", vhost).text("exchange", exchange);
                permissions.iter().fold(event, |event, it| event.text("write", &it.write).text("read", &it.read))
            }
            Self::Limit { limit, name, value } => {
                let event = match Limit::OF_USERS.contains(limit) {
                    true => either(value.is_some(), "user.limits.set", "user.limits.cleared").text("username", name),
                    false => either(value.is_some(), "vhost.limits.set", "vhost.limits.cleared").text("vhost", name),
                };
                event.text("name", "limits").with(limit.name(), value.map_or(Value::Void, Value::Integer))
            }
            Self::Parameter { vhost, component, name, value } => {
                parameter(value.is_some(), component, name).text("vhost", vhost)
            }
            Self::GlobalParameter { name, value } => parameter(value.is_some(), "global", name),
            Self::Link { link, annotation: Annotation::Paused(is_paused) } => {
                either(*is_paused, "link.paused", "link.resumed").text("name", link)
            }
            Self::Link { .. } => return Vec::new(),
            Self::ClusterName(name) => parameter(name.is_some(), "global", "cluster_name"),
            Self::Change { vhost, change } => return change.event(vhost).into_iter().collect(),
        }]
    }
}
