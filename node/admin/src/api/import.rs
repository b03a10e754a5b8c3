//! Importing definitions. All of a file is tried out on a copy of the metadata before any of it is logged.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request};
use axum::http::header;
use bytes::Bytes;
use leveret_broker::Name;
use leveret_broker::access::Principal;
use leveret_broker::metadata::{Author, Change, Declaration, Limit, Metadata, PROVISIONS_PER_ENTRY, Provision, Vhost};
use serde_json::{Value as Json, json};

use super::{bindings, exchanges, limits, link_definitions, parameters, permissions, policies, queues, users, vhosts};
use crate::State;
use crate::call::{Call, aside, rehearse};
use crate::json::Object;
use crate::reply::{self, Answer, Failure};

const CLUSTER_SECTIONS: [&str; 5] = ["users", "vhosts", "permissions", "topic_permissions", "global_parameters"];
const VHOST_SECTIONS: [&str; 5] = ["parameters", "policies", "exchanges", "queues", "bindings"];

pub struct Plan<'a> {
    state: &'a State,
    /// As it would be after `provisions`.
    metadata: Metadata,
    pub provisions: Vec<Provision>,
    /// Set last, and those that they replace lifted first, since a vhost may have more queues than it may now make.
    vhost_limits: Vec<Provision>,
    skipped_exchanges: BTreeSet<(Name, Name)>,
    warnings: Vec<String>,
    /// Of the entry in hand.
    caveats: Vec<String>,
    /// The invalid entries, if they are to be skipped and not to fail the file.
    refused: Option<Vec<Json>>,
    pauses_new_links: bool,
}

/// The changes to make, and what their author should know.
pub type Planned = (Vec<Provision>, Vec<String>);

pub fn parse(bytes: &[u8]) -> Result<Object, Failure> {
    let file = Object::parse(bytes)?;
    match CLUSTER_SECTIONS.iter().chain(&VHOST_SECTIONS).any(|section| file.0.contains_key(*section)) {
        true => Ok(file),
        false => Err(Failure::bad("these are no definitions: there are no `users`, `vhosts`, `queues` or the like")),
    }
}

impl<'a> Plan<'a> {
    pub fn new(state: &'a State) -> Self {
        let (provisions, vhost_limits, skipped_exchanges, warnings, caveats) = Default::default();
        let (metadata, refused, pauses_new_links) = (state.node.metadata(), None, false);
        Self {
            state,
            metadata,
            provisions,
            vhost_limits,
            skipped_exchanges,
            warnings,
            caveats,
            refused,
            pauses_new_links,
        }
    }

    pub fn finish(mut self) -> Planned {
        self.provisions.append(&mut self.vhost_limits);
        (self.provisions, self.warnings)
    }

    /// With `into`, only the topology counts, and all of it goes to that vhost.
    pub fn add_file(&mut self, file: &Object, into: Option<&Name>) -> Result<(), Failure> {
        for section in CLUSTER_SECTIONS.into_iter().filter(|_| into.is_none()).chain(VHOST_SECTIONS) {
            let Some(entries) = file.get(section) else { continue };
            let entries = entries.as_array().ok_or_else(|| Failure::bad(format!("`{section}` must be a list")))?;
            for (at, entry) in entries.iter().enumerate() {
                let name = ["name", "user", "source"].iter().find_map(|key| entry.get(key)?.as_str());
                let place = || format!("{section}[{at}]{}", name.map(|name| format!(" '{name}'")).unwrap_or_default());
                if let Err(Failure { reason, .. }) = self.add_entry(section, entry, into) {
                    let Some(refused) = &mut self.refused else { return Err(Failure::bad(reason).within(place())) };
                    refused.push(json!({ "section": section, "index": at, "reason": reason }));
                    self.caveats.clear();
                }
                self.warnings.extend(self.caveats.drain(..).map(|caveat| format!("{}: {caveat}", place())));
            }
        }
        Ok(())
    }

    fn add_entry(&mut self, section: &str, entry: &Json, into: Option<&Name>) -> Result<(), Failure> {
        let mut entry = Object::of("it", entry)?;
        entry.0.extend(into.map(|vhost| ("vhost".to_owned(), json!(vhost))));
        let provisions = match section {
            "users" => users::from_json(self.state, &self.metadata, &entry)?,
            "vhosts" => self.vhost(entry)?,
            "permissions" => vec![permissions::from_json(&entry)?],
            "topic_permissions" => vec![permissions::topic_from_json(&entry)?],
            // It tells one RabbitMQ cluster from another.
            "global_parameters" if entry.text("name")? == "internal_cluster_id" => Vec::new(),
            "global_parameters" => vec![parameters::global_from_json(&entry)?],
            "parameters" => self.parameter(entry)?,
            "policies" => self.policy(entry)?,
            _ => {
                let name = entry.name("vhost")?;
                let vhost = self
                    .metadata
                    .vhost(&name)
                    .ok_or_else(|| Failure::bad(format!("there is no vhost '{name}'")))?
                    .clone();
                let change = match section {
                    "exchanges" => self.exchange(&vhost, &entry)?,
                    "queues" => self.queue(&vhost, &entry)?,
                    _ => self.binding(&vhost, &entry)?,
                };
                Vec::from_iter(change.map(|change| Provision::Change { vhost: name, change }))
            }
        };
        let is_vhost_limit =
            |it: &Provision| matches!(it, Provision::Limit { limit, .. } if Limit::OF_VHOSTS.contains(limit));
        let (mut later, mut now): (Vec<_>, Vec<_>) = provisions.into_iter().partition(is_vhost_limit);
        for provision in &later {
            if let Provision::Limit { limit, name, value } = provision
                && self.metadata.limit_as_set(*limit, name).is_some_and(|old| Some(old) != *value)
            {
                now.push(Provision::Limit { limit: *limit, name: name.clone(), value: None });
            }
        }
        rehearse(&mut self.metadata, self.state.node.id(), &now)?;
        rehearse(&mut self.metadata.clone(), self.state.node.id(), &later)?;
        self.provisions.append(&mut now);
        self.vhost_limits.append(&mut later);
        Ok(())
    }

    fn vhost(&mut self, mut entry: Object) -> Result<Vec<Provision>, Failure> {
        if entry.0.remove("tracing") == Some(true.into()) {
            self.caveats.push("`tracing` is skipped: Leveret has no message tracing".to_owned());
        }
        let limits = limits::from_json(Limit::OF_VHOSTS, &entry.name("name")?, &entry.object("limits")?)?;
        Ok([vhosts::from_json(&self.metadata, &entry)?].into_iter().chain(limits).collect())
    }

    /// Returns whether anything is left of the policy.
    fn drop_mirroring(&mut self, policy: Option<&mut Json>) -> bool {
        let Some(definition) = policy.and_then(|it| it.get_mut("definition")).and_then(Json::as_object_mut) else {
            return true;
        };
        let keys: Vec<String> = definition.keys().filter(|key| key.starts_with("ha-")).cloned().collect();
        keys.iter().for_each(|key| _ = definition.remove(key));
        let (keys, is_left) = (keys.join(", "), keys.is_empty() || !definition.is_empty());
        let skipped = if is_left { format!("{keys} skipped") } else { format!("skipped, since it has only {keys}") };
        let caveat = format!("{skipped}: classic queues are not mirrored; use quorum queues");
        self.caveats.extend((!keys.is_empty()).then_some(caveat));
        is_left
    }

    fn parameter(&mut self, mut entry: Object) -> Result<Vec<Provision>, Failure> {
        self.caveats.extend(link_definitions::caveat(&link_definitions::check(&entry)?));
        if self.drop_mirroring(entry.0.get_mut("value")) {
            parameters::from_json(&self.metadata, &entry, self.pauses_new_links)
        } else {
            Ok(Vec::new())
        }
    }

    fn policy(&mut self, entry: Object) -> Result<Vec<Provision>, Failure> {
        let mut json = Json::from(entry.0);
        let (is_left, entry) = (self.drop_mirroring(Some(&mut json)), Object::of("it", &json)?);
        let policy = || policies::from_json(Author::User, entry.name("vhost")?, entry.name("name")?, &entry);
        is_left.then(policy).into_iter().collect()
    }

    fn exchange(&mut self, vhost: &Vhost, entry: &Object) -> Result<Option<Change>, Failure> {
        let name = entry.text("name")?;
        if name.is_empty() || name.starts_with("amq.") || entry.optional_text("type")? == Some("x-federation-upstream")
        {
            self.skipped_exchanges.insert((vhost.name.clone(), name.into()));
            return Ok(None);
        }
        let outcome = vhost.to_declare_exchange(&Principal::operator(), exchanges::from_json(entry)?);
        self.unless_it_exists(vhost.exchange(name).is_ok(), outcome.map_err(Into::into))
    }

    fn queue(&mut self, vhost: &Vhost, entry: &Object) -> Result<Option<Change>, Failure> {
        let asked = queues::from_json(entry, self.state.node.settings().amqp.default_queue_kind)?;
        // It stands in for the vhost's default, so that clients may declare the queue without naming its type.
        let mut vhost = vhost.clone();
        if let Some(kind) = entry.optional_text("default_type")? {
            vhost.default_queue_kind = vhosts::queue_kind(kind)?.or(vhost.default_queue_kind);
        }
        if asked.name.starts_with("amq.") {
            self.caveats.push("skipped, since names that begin with 'amq.' are the broker's".to_owned());
            return Ok(None);
        }
        let exists = vhost.queue(&asked.name).is_ok();
        let outcome = vhost.declaration(&Principal::operator(), asked).map(|declaration| match declaration {
            Declaration::New(queue) => Some(Change::DeclareQueue(queue)),
            Declaration::Existing(_) => None,
        });
        self.unless_it_exists(exists, outcome.map_err(Into::into))
    }

    fn unless_it_exists(
        &mut self,
        exists: bool,
        outcome: Result<Option<Change>, Failure>,
    ) -> Result<Option<Change>, Failure> {
        match outcome {
            Err(conflict) if exists => {
                self.caveats.push(format!("it exists, and is left as it is: {}", conflict.reason));
                Ok(None)
            }
            outcome => outcome,
        }
    }

    fn binding(&mut self, vhost: &Vhost, entry: &Object) -> Result<Option<Change>, Failure> {
        let binding = bindings::from_json(vhost, entry)?;
        let is_foreign = |(kind, name): (&str, &Name)| {
            let is_absent = if kind == "queue" { vhost.queue(name).is_err() } else { vhost.exchange(name).is_err() };
            is_absent
                && (name.starts_with("amq.") || self.skipped_exchanges.contains(&(vhost.name.clone(), name.clone())))
        };
        if binding.source.is_empty() {
            Ok(None)
        } else if is_foreign(("exchange", &binding.source)) || is_foreign(binding.destination.kind_and_name()) {
            self.caveats.push("skipped, since one of its ends was the other broker's own".to_owned());
            Ok(None)
        } else {
            Ok(vhost.to_bind(&Principal::operator(), binding)?)
        }
    }
}

/// Plans on another thread, since a large file takes a while. Returns the warnings.
pub async fn carry_out(
    state: &State,
    by: Name,
    plan: impl FnOnce() -> Result<Planned, Failure> + Send + 'static,
) -> Result<Vec<String>, Failure> {
    let (provisions, warnings) = aside(plan).await??;
    for (at, provisions) in provisions.chunks(PROVISIONS_PER_ENTRY).enumerate() {
        state.node.provide(by.clone(), provisions.to_vec()).await.map_err(|refusal| match at {
            0 => Failure::from(refusal),
            _ => Failure::from(refusal).within("the import stopped partway, and can be repeated"),
        })?;
    }
    warnings.iter().for_each(|warning| tracing::warn!("definitions: {warning}"));
    tracing::info!("user {by:?} has imported definitions");
    Ok(warnings)
}

/// The body itself, or the `file` of a form.
async fn document(call: &Call) -> Result<Bytes, Failure> {
    let Some(kind) = call.headers.get(header::CONTENT_TYPE).filter(|it| it.as_bytes().starts_with(b"multipart/"))
    else {
        return Ok(call.body.clone());
    };
    let mut request = Request::new(Body::from(call.body.clone()));
    request.headers_mut().insert(header::CONTENT_TYPE, kind.clone());
    DefaultBodyLimit::disable().apply(&mut request);
    let mut form = Multipart::from_request(request, &()).await.map_err(|cause| Failure::bad(cause.body_text()))?;
    while let Some(field) = form.next_field().await.map_err(|cause| Failure::bad(cause.body_text()))? {
        if field.name() == Some("file") {
            return field.bytes().await.map_err(|cause| Failure::bad(cause.body_text()));
        }
    }
    Err(Failure::bad("the form has no `file`"))
}

pub async fn post(call: &Call) -> Answer {
    let (state, document, into) =
        (Arc::clone(&call.state), document(call).await?, call.optional("vhost").map(Name::from));
    let for_operator_policies = policies::check_changeable(call, Author::Operator);
    let [is_dry_run, skips_invalid, pauses_new_links] =
        ["dry_run", "skip_invalid", "paused"].map(|key| call.is_set(key));
    let plan = move || {
        let mut plan = Plan { refused: skips_invalid.then(Vec::new), pauses_new_links, ..Plan::new(&state) };
        plan.add_file(&parse(&document)?, into.as_ref())?;
        let sets_one =
            |it: &Provision| matches!(it, Provision::Change { change: Change::SetPolicy(Author::Operator, _), .. });
        if plan.provisions.iter().any(sets_one) {
            for_operator_policies?;
        }
        Ok::<_, Failure>((plan.refused.take(), plan.finish()))
    };
    let (refused, planned) = aside(plan).await??;
    let warnings =
        if is_dry_run { planned.1 } else { carry_out(&call.state, call.by.name.clone(), || Ok(planned)).await? };
    match refused {
        Some(refused) => reply::ok(&json!({ "warnings": warnings, "refused": refused })),
        None if is_dry_run || call.is_set("report") => reply::ok(&json!({ "warnings": warnings })),
        None => reply::done(),
    }
}
