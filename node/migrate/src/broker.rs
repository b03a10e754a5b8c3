//! One side of a migration: what it is, and how to reach it.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde_json::Value as Json;

use crate::address::{Address, AmqpAddress, Credentials};
use crate::api::{Api, status_of};
use crate::definitions::{list, text};
use crate::trust::Trust;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Source,
    Target,
}

impl Side {
    pub fn name(self) -> &'static str {
        if self == Self::Source { "the source" } else { "the target" }
    }

    fn flag(self) -> &'static str {
        if self == Self::Source { "from" } else { "to" }
    }
}

pub struct Broker {
    pub side: Side,
    pub api: Api,
    pub amqp: AmqpAddress,
    pub credentials: Credentials,
    pub trust: Trust,
    pub patience: Duration,
    /// Two addresses lead to one cluster if they share any of these.
    pub ids: Vec<String>,
    pub may_impersonate: bool,
    pub overview: Json,
}

impl Broker {
    pub fn reach(side: Side, address: &Address, trust: &Trust, patience: Duration) -> anyhow::Result<Self> {
        let flag = side.flag();
        let variables = format!("LEVERET_{}", flag.to_uppercase());
        let (url, credentials) = address.management(&variables).with_context(|| format!("--{flag}"))?;
        let given = address
            .amqp_url
            .as_deref()
            .map(AmqpAddress::parse)
            .transpose()
            .with_context(|| format!("--{flag}-amqp"))?;
        let (api, user) = (Api::new(&url, &credentials, trust, patience), &credentials.user);
        let me = api.get("whoami").map_err(|error| match status_of(&error) {
            Some(401) => anyhow!("{} at {} refuses the login of user '{user}'", side.name(), api.url),
            _ => error.context(format!("cannot use --{flag} as a management address")),
        })?;
        // Before 3.9 they are one string.
        let has_tag = |tag: &str| {
            list(&me, "tags").iter().any(|it| it == tag) || text(&me, "tags").split(',').any(|it| it == tag)
        };
        ensure!(has_tag("administrator"), "user '{user}' needs the `administrator` tag on {}", side.name());
        let overview = api.get("overview")?;
        let listed = || listed_address(&overview, url.host_str().unwrap_or_default(), url.scheme() == "https");
        let amqp = given
            .or_else(listed)
            .with_context(|| format!("{} lists no AMQP port; name one with --{flag}-amqp", side.name()))?;
        let mut ids: Vec<String> =
            list(&overview, "node_ids").iter().filter_map(|id| Some(id.as_str()?.to_owned())).collect();
        if ids.is_empty() {
            let parameters = api.list("global-parameters")?;
            let own = parameters.iter().find(|it| it["name"] == "internal_cluster_id").map(|it| text(it, "value"));
            ids.push(own.unwrap_or(text(&overview, "cluster_name")).to_owned());
        }
        let may_impersonate = has_tag("impersonator");
        Ok(Self { side, api, amqp, credentials, trust: trust.clone(), patience, ids, may_impersonate, overview })
    }

    pub fn is_leveret(&self) -> bool {
        self.overview["product_name"] == "Leveret"
    }

    pub fn mirrors_queues(&self) -> bool {
        text(&self.overview, "rabbitmq_version").starts_with("3.")
    }

    pub fn is_among(&self, ids: &[String]) -> bool {
        self.ids.iter().any(|id| ids.contains(id))
    }

    pub fn description(&self) -> String {
        let product = if self.is_leveret() { "Leveret" } else { "RabbitMQ" };
        let version = self.overview["product_version"].as_str().unwrap_or(text(&self.overview, "rabbitmq_version"));
        format!("{product} {version} at {} and {}, as '{}'", self.api.url, self.amqp, self.credentials.user)
    }
}

/// That of the node which answered, with TLS if the management address has it.
fn listed_address(overview: &Json, host: &str, prefers_tls: bool) -> Option<AmqpAddress> {
    [prefers_tls, !prefers_tls].into_iter().find_map(|is_secure| {
        let protocol = if is_secure { "amqp/ssl" } else { "amqp" };
        let listener = list(overview, "listeners")
            .iter()
            .find(|it| it["node"] == overview["node"] && it["protocol"] == protocol)?;
        Some(AmqpAddress { host: host.to_owned(), port: listener["port"].as_u64()?.try_into().ok()?, is_secure })
    })
}
