//! A service in Consul. Each node is one of its instances for as long as it runs, so that new nodes find it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use leveret_config::NodeName;
use leveret_config::discovery::{Consul, ServiceAddress};
use leveret_engine::peer::Address;
use serde_json::{Map, Value, json};

use crate::{Backend, Seeker, web};

const NODE_NAME: &str = "leveret-node-name";
const PEER_PORT: &str = "leveret-peer-port";
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Agent {
    config: Consul,
    seeker: Seeker,
    http: ureq::Agent,
}

/// The node leaves the service when this is dropped.
pub struct Registration(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some((stay, thread)) = self.0.take() {
            drop(stay);
            let _ = thread.join();
        }
    }
}

impl Agent {
    pub fn new(config: Consul, seeker: Seeker) -> anyhow::Result<Self> {
        Ok(Self { http: web::agent(&config.agent)?, config, seeker })
    }

    fn with_token<Body>(&self, request: ureq::RequestBuilder<Body>) -> ureq::RequestBuilder<Body> {
        self.config.token.iter().fold(request, |request, token| request.header("x-consul-token", &token.0))
    }

    fn put(&self, path: &str, body: &str) -> anyhow::Result<()> {
        web::text(self.with_token(self.http.put(format!("{}/v1/agent/{path}", self.config.agent.url))).send(body))
            .map(drop)
    }

    fn id(&self) -> String {
        self.config.service_id.clone().unwrap_or_else(|| format!("{}:{}", self.config.service, self.seeker.name))
    }

    fn register(&self) -> anyhow::Result<()> {
        let (Consul { service, port, tags, ttl_seconds, .. }, seeker) = (&self.config, &self.seeker);
        let own =
            [(NODE_NAME.to_owned(), seeker.name.to_string()), (PEER_PORT.to_owned(), seeker.peer_port.to_string())];
        let meta: Map<_, _> =
            self.config.meta.iter().cloned().chain(own).map(|(key, text)| (key, text.into())).collect();
        let address = match &self.config.address {
            ServiceAddress::OfAgent => "",
            ServiceAddress::HostName => &seeker.host_name,
            ServiceAddress::OfNodeName => seeker.name.host(),
            ServiceAddress::Given(address) => address,
        };
        let mut check = json!({ "TTL": format!("{ttl_seconds}s"), "Status": "passing" });
        if let Some(seconds) = self.config.deregister_after_seconds {
            check["DeregisterCriticalServiceAfter"] = format!("{seconds}s").into();
        }
        let instance = json!({ "ID": self.id(), "Name": service, "Address": address, "Port": port, "Tags": tags, "Meta": meta, "Check": check });
        self.put("service/register", &instance.to_string())
    }

    /// An agent that has restarted, or has dropped the node, gets it anew.
    pub fn keep_registered(self) -> anyhow::Result<Registration> {
        let (stay, stays) = mpsc::channel();
        let thread = thread::Builder::new().name("consul".to_owned()).spawn(move || {
            let (id, mut is_registered, mut last_failure) = (web::escaped(&self.id()), false, String::new());
            loop {
                let is_renewed = is_registered && self.put(&format!("check/pass/service:{id}"), "").is_ok();
                let failure = if is_renewed { None } else { self.register().err().map(|error| format!("{error:#}")) };
                if let Some(failure) = failure.as_ref().filter(|failure| **failure != last_failure) {
                    tracing::warn!("cannot register with {}, and will try again: {failure:?}", self.describe());
                }
                (is_registered, last_failure) = (failure.is_none(), failure.unwrap_or_default());
                let pause =
                    if is_registered { Duration::from_secs(self.config.ttl_seconds.into()) / 3 } else { RETRY_AFTER };
                if stays.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
            if is_registered && let Err(error) = self.put(&format!("service/deregister/{id}"), "") {
                tracing::warn!("cannot leave {}: {:?}", self.describe(), format!("{error:#}"));
            }
        })?;
        Ok(Registration(Some((stay, thread))))
    }

    /// `None` for one that is failing, or is no Leveret node.
    fn peer_in(&self, instance: &Value) -> Option<Address> {
        let is_fit = |check: &Value| {
            check["Status"] == "passing" || self.config.includes_warnings && check["Status"] == "warning"
        };
        instance["Checks"].as_array()?.iter().all(is_fit).then_some(())?;
        let meta = |key| instance["Service"]["Meta"][key].as_str();
        let name: NodeName = meta(NODE_NAME)?.parse().ok()?;
        Some(Address { host: name.host().to_owned(), port: meta(PEER_PORT)?.parse().ok()? })
    }
}

impl Backend for Agent {
    fn describe(&self) -> String {
        format!("the Consul service {} at {}", self.config.service, self.config.agent.url)
    }

    fn look_up(&self) -> anyhow::Result<Vec<Address>> {
        let url = format!("{}/v1/health/service/{}", self.config.agent.url, web::escaped(&self.config.service));
        let request = self.http.get(url).query_pairs(self.config.cluster_name.iter().map(|name| ("tag", name)));
        let instances = web::json(self.with_token(request).call())?;
        Ok(instances.as_array().context("the reply is no list")?.iter().filter_map(|it| self.peer_in(it)).collect())
    }
}
