//! The endpoints of a Kubernetes service, whether or not they are ready: a node is ready only once it has a cluster.

use std::path::Path;

use anyhow::Context;
use leveret_config::discovery::Kubernetes;
use leveret_engine::peer::Address;
use serde_json::Value;

use crate::{Backend, Seeker, web};

const SLICES_PER_PAGE: &str = "50";

pub struct Service {
    config: Kubernetes,
    seeker: Seeker,
    agent: ureq::Agent,
}

fn read(file: &Path) -> anyhow::Result<String> {
    let text =
        leveret_config::read_text(file).map_err(anyhow::Error::msg).with_context(|| file.display().to_string())?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Service {
    pub fn new(config: Kubernetes, seeker: Seeker) -> anyhow::Result<Self> {
        Ok(Self { agent: web::agent(&config.api)?, config, seeker })
    }

    fn host_of(&self, endpoint: &Value) -> anyhow::Result<String> {
        match &self.config.hostname_suffix {
            None => Ok(endpoint["addresses"][0].as_str().context("an endpoint has no address")?.to_owned()),
            Some(suffix) => {
                let advice = "an endpoint has no host name; it takes a headless service that is its StatefulSet's own";
                Ok(endpoint["hostname"].as_str().context(advice)?.to_owned() + suffix)
            }
        }
    }
}

impl Backend for Service {
    fn describe(&self) -> String {
        format!("the Kubernetes service {} at {}", self.config.service, self.config.api.url)
    }

    fn look_up(&self) -> anyhow::Result<Vec<Address>> {
        // Each time, since the token is renewed.
        let (token, namespace) = (read(&self.config.token_file)?, web::escaped(&read(&self.config.namespace_file)?));
        let url = format!("{}/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices", self.config.api.url);
        let (selector, mut found) = (format!("kubernetes.io/service-name={}", self.config.service), Vec::new());
        web::read_pages(|page| {
            let request = self.agent.get(&url).header("authorization", format!("Bearer {token}"));
            let request = request.query("labelSelector", &selector).query("limit", SLICES_PER_PAGE);
            let list = web::json(request.query_pairs(page.map(|token| ("continue", token))).call())?;
            for endpoint in each(&list["items"]).flat_map(|slice| each(&slice["endpoints"])) {
                found.push(self.seeker.peer_at(self.host_of(endpoint)?));
            }
            Ok(list["metadata"]["continue"].as_str().map(str::to_owned))
        })?;
        Ok(found)
    }
}
