//! One request that has been let in, with the metadata as it was then.

use std::sync::Arc;

use axum::http::{HeaderMap, Method, StatusCode};
use bytes::Bytes;
use leveret_broker::access::Principal;
use leveret_broker::metadata::{Change, Command, Metadata, Provision, Source, Vhost};
use leveret_broker::{Name, Refusal};
use leveret_server::Node;
use leveret_server::inspection::{Findings, Inquiry};
use leveret_server::operations::{Operation, Outcome};

use crate::State;
use crate::json::Object;
use crate::reply::Failure;

pub struct Call {
    pub state: Arc<State>,
    pub by: Principal,
    pub metadata: Metadata,
    pub method: Method,
    pub headers: HeaderMap,
    /// The names in the path, by what the route calls them.
    pub names: Vec<(String, String)>,
    pub query: Vec<(String, String)>,
    pub body: Bytes,
}

fn find<'a>(pairs: &'a [(String, String)], key: &str) -> Option<&'a str> {
    pairs.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
}

/// Tries changes out on a copy. That also keeps what is refused, or slow to refuse, out of the log and off the shards.
pub fn rehearse(metadata: &mut Metadata, node: u64, provisions: &[Provision]) -> Result<(), Refusal> {
    let (source, command) = (Source { node, ..Source::default() }, Command::Provide(provisions.to_vec()));
    metadata.apply(&source, command, &mut Vec::new()).map(drop)
}

/// For work that may take long enough to hold health checks up.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Failure::stopping())
}

impl Call {
    pub fn node(&self) -> &Node {
        &self.state.node
    }

    pub fn optional(&self, name: &str) -> Option<&str> {
        find(&self.names, name)
    }

    pub fn named(&self, name: &str) -> &str {
        self.optional(name).unwrap_or_default()
    }

    pub fn asked(&self, key: &str) -> Option<&str> {
        find(&self.query, key)
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.asked(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn number(&self, key: &str) -> Result<Option<u64>, Failure> {
        let wrong = |_| Failure::bad(format!("`{key}` must be a whole number that is not negative"));
        self.asked(key).map(|text| text.parse().map_err(wrong)).transpose()
    }

    /// The body, with the path's names added, so that it reads like an entry of a definitions file.
    pub fn object(&self) -> Result<Object, Failure> {
        let mut object = Object::parse_small(&self.body)?;
        object.0.extend(self.names.iter().map(|(key, name)| (key.clone(), name.as_str().into())));
        Ok(object)
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.by.has_tag(&self.metadata, tag)
    }

    pub fn is_administrator(&self) -> bool {
        self.has_tag("administrator")
    }

    pub fn is_monitor(&self) -> bool {
        self.is_administrator() || self.has_tag("monitoring")
    }

    pub fn may_see(&self, vhost: &Vhost) -> bool {
        self.is_administrator() || self.by.may_enter(vhost)
    }

    /// Whether its figures count for the user. A monitor needs no permissions for that.
    pub fn may_monitor(&self, vhost: &Vhost) -> bool {
        self.is_monitor() || self.may_see(vhost)
    }

    /// The one in the path.
    pub fn vhost(&self) -> Result<&Vhost, Failure> {
        let vhost = self.metadata.vhost(self.named("vhost")).ok_or_else(|| match self.method {
            Method::PUT | Method::POST => Failure::new(StatusCode::NOT_FOUND, "not_found", "vhost_not_found"),
            _ => Failure::missing(),
        })?;
        self.may_see(vhost)
            .then_some(vhost)
            .ok_or_else(|| Failure::refused("User not authorised to access virtual host"))
    }

    /// The one in the path, or else all that the user may see.
    pub fn vhosts(&self) -> Result<Vec<&Vhost>, Failure> {
        match self.optional("vhost") {
            Some(_) => self.vhost().map(|vhost| vec![vhost]),
            None => Ok(self.metadata.vhosts().filter(|vhost| self.may_see(vhost)).collect()),
        }
    }

    pub fn node_name(&self, id: u64) -> Name {
        self.metadata.roster().name_of(id)
    }

    /// The id of the node in the path.
    pub fn named_node(&self) -> Result<u64, Failure> {
        self.metadata.roster().named(self.named("node")).map(|member| member.profile.id).ok_or_else(Failure::missing)
    }

    pub fn cluster_name(&self) -> &str {
        self.metadata.cluster_name(self.node().settings().amqp.cluster_name.as_deref())
    }

    pub async fn provide(&self, provisions: impl IntoIterator<Item = Provision>) -> Result<(), Failure> {
        let provisions: Vec<Provision> = provisions.into_iter().collect();
        if !provisions.is_empty() {
            let (mut metadata, node) = (self.metadata.clone(), self.node().id());
            let provisions = aside(move || rehearse(&mut metadata, node, &provisions).map(|()| provisions)).await??;
            self.node().provide(self.by.name.clone(), provisions).await?;
        }
        Ok(())
    }

    /// `None` is a change that is in place already.
    pub async fn change(&self, vhost: &Vhost, change: Option<Change>) -> Result<(), Failure> {
        self.provide(change.map(|change| Provision::Change { vhost: vhost.name.clone(), change })).await
    }

    pub async fn inspect(&self, inquiry: Inquiry) -> Result<Vec<Findings>, Failure> {
        Ok(self.node().inspect_cluster(inquiry).await?)
    }

    pub async fn operate(&self, operation: Operation) -> Result<Outcome, Failure> {
        let (reply, outcome) = tokio::sync::oneshot::channel();
        self.node().operate(operation, move |outcome| drop(reply.send(outcome)));
        outcome.await.map_err(|_| Failure::stopping())?.map_err(Failure::bad)
    }
}
