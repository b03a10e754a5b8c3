//! Downloads a provider's key set over HTTPS, from where it is configured or where OpenID discovery says.

use std::time::Duration;

use anyhow::{Context, ensure};
use leveret_config::oauth;
use leveret_tls::web;
use serde_json::Value;
use ureq::Agent;

use crate::key::Key;

/// For each of two requests, within the ten seconds that a client has to log in.
const TIMEOUT: Duration = Duration::from_secs(4);
const MAX_REPLY_BYTES: u64 = 1 << 20;

pub struct KeyServer {
    config: oauth::KeyServer,
    agent: Agent,
}

impl KeyServer {
    pub fn new(config: oauth::KeyServer) -> anyhow::Result<Self> {
        let authorities =
            web::authorities(config.authorities_file.as_deref()).context("`auth_oauth2.https.cacertfile`")?;
        ensure!(
            !authorities.is_empty() || !config.verifies_peer,
            "this system has no trusted certificates to check the key server with; set `auth_oauth2.https.cacertfile`"
        );
        let tls = web::trusting(&authorities).disable_verification(!config.verifies_peer);
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .https_only(true)
            .proxy(None)
            .max_redirects(3)
            .max_idle_connections(0)
            .timeout_global(Some(TIMEOUT));
        Ok(Self { config, agent: agent.build().new_agent() })
    }

    /// A key without an ID gets `default_id`.
    pub fn keys(&self, default_id: &str) -> anyhow::Result<Vec<Key>> {
        let set = if self.config.is_discovery {
            let provider = self.get(&self.config.url, &self.config.discovery_parameters)?;
            self.get(provider["jwks_uri"].as_str().context("the issuer's configuration has no `jwks_uri`")?, &[])?
        } else {
            self.get(&self.config.url, &[])?
        };
        let keys = set["keys"].as_array().context("the reply is not a key set: it has no `keys`")?;
        Ok(keys.iter().filter_map(|key| Key::from_jwk(key, default_id)).collect())
    }

    fn get(&self, url: &str, parameters: &[(String, String)]) -> anyhow::Result<Value> {
        let get = || {
            let mut reply = self.agent.get(url).query_pairs(parameters.iter().cloned()).call()?;
            let body = reply.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec()?;
            serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body)).context("it is not JSON")
        };
        // Credentials and the query may be secret.
        get().with_context(|| url.split('?').next().and_then(|url| url.rsplit('@').next()).unwrap_or(url).to_owned())
    }
}
