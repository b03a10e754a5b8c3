//! Exchanges, the nameless default one among them.

use std::sync::Arc;

use leveret_broker::metadata::{ExchangeDefinition, ExchangeKind, Vhost};
use leveret_broker::traffic::Counter;
use leveret_server::inspection::Inquiry;
use serde_json::json;

use super::survey::Survey;
use crate::call::Call;
use crate::fields::{Fields, Stats, show};
use crate::json::{Object, table_to_json};
use crate::reply::{self, Answer, Failure};

const STATS: Stats = &[("publish_in", &[Counter::Published]), ("publish_out", &[Counter::Routed])];

/// A path cannot hold the default exchange's name.
pub fn real_name(name: &str) -> &str {
    if name == "amq.default" { "" } else { name }
}

fn default_exchange() -> Arc<ExchangeDefinition> {
    let (name, arguments, kind) = (Default::default(), Default::default(), ExchangeKind::Direct);
    Arc::new(ExchangeDefinition { name, kind, durable: true, auto_delete: false, internal: false, arguments })
}

fn in_path(call: &Call) -> Result<(&Vhost, Arc<ExchangeDefinition>), Failure> {
    let vhost = call.vhost()?;
    match real_name(call.named("name")) {
        "" => Ok((vhost, default_exchange())),
        name => vhost.exchange(name).map(|it| (vhost, it.definition.clone())).map_err(|_| Failure::missing()),
    }
}

pub fn from_json(object: &Object) -> Result<ExchangeDefinition, Failure> {
    let flag = |key| object.flag(key).map(Option::unwrap_or_default);
    Ok(ExchangeDefinition {
        name: object.declared_name()?,
        kind: ExchangeKind::parse(object.optional_text("type")?.unwrap_or("direct").as_bytes())?,
        durable: flag("durable")?,
        auto_delete: flag("auto_delete")?,
        internal: flag("internal")?,
        arguments: object.table("arguments")?,
    })
}

pub fn show_definition(vhost: &Vhost, exchange: &ExchangeDefinition, fields: &mut Fields<'_>) {
    show!(fields, {
        "name": exchange.name, "vhost": vhost.name, "type": exchange.kind.name(), "durable": exchange.durable,
        "auto_delete": exchange.auto_delete, "internal": exchange.internal, "arguments": table_to_json(&exchange.arguments),
    });
}

fn show_exchange(survey: &Survey, vhost: &Vhost, exchange: &ExchangeDefinition, fields: &mut Fields<'_>) {
    show_definition(vhost, exchange, fields);
    if let Some(policy) =
        vhost.exchange(&exchange.name).ok().and_then(|it| it.policy.as_ref()).filter(|_| fields.wants("policy"))
    {
        fields.set("policy", &policy.name);
    }
    show!(fields, { "user_who_performed_action": "unknown" });
    fields.message_stats(survey.all.exchanges.get(&(vhost.name.clone(), exchange.name.clone())), STATS);
}

async fn survey(call: &Call) -> Result<Survey, Failure> {
    Survey::take(call, Inquiry { exchanges: true, ..Inquiry::default() }).await
}

pub async fn list(call: &Call) -> Answer {
    let (survey, mut items) = (survey(call).await?, Vec::new());
    for vhost in call.vhosts()? {
        let named = vhost.exchanges().map(|exchange| exchange.definition.clone());
        items.extend([default_exchange()].into_iter().chain(named).map(|exchange| (vhost, exchange)));
    }
    call.list(items, |(vhost, exchange), fields| show_exchange(&survey, vhost, exchange, fields)).await
}

pub async fn get(call: &Call) -> Answer {
    let ((vhost, exchange), survey) = (in_path(call)?, survey(call).await?);
    call.show(|fields| {
        show_exchange(&survey, vhost, &exchange, fields);
        show!(fields, { "incoming": json!([]), "outgoing": json!([]) });
    })
}

pub async fn put(call: &Call) -> Answer {
    let vhost = call.vhost()?;
    let change = vhost.to_declare_exchange(&call.by, from_json(&call.object()?)?)?;
    let was_there = change.is_none();
    call.change(vhost, change).await?;
    reply::stored(was_there)
}

pub async fn delete(call: &Call) -> Answer {
    let (vhost, exchange) = in_path(call)?;
    let change = vhost.to_delete_exchange(&call.by, exchange.name.clone(), call.is_set("if-unused"))?;
    call.change(vhost, change).await?;
    reply::done()
}
