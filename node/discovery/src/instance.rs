//! What an EC2 instance knows of itself: from the environment, or else from version 2 of its metadata service.

use std::env;

use anyhow::{Context, ensure};
use aws_credential_types::Credentials;
use leveret_config::discovery::Aws;

use crate::web;

const USUAL_ENDPOINT: &str = "http://169.254.169.254";
const PROVIDER: &str = "leveret";

/// The first of them that is set.
pub fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
}

pub struct Instance<'a>(pub &'a ureq::Agent);

impl Instance<'_> {
    fn ask(&self, path: &str) -> anyhow::Result<String> {
        let is_disabled = variable(&["AWS_EC2_METADATA_DISABLED"]).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        ensure!(!is_disabled, "AWS_EC2_METADATA_DISABLED is set");
        let endpoint = variable(&["AWS_EC2_METADATA_SERVICE_ENDPOINT"]).unwrap_or_else(|| USUAL_ENDPOINT.to_owned());
        let root = format!("{}/latest", endpoint.trim_end_matches('/'));
        let ask = || {
            let request = self.0.put(format!("{root}/api/token")).header("x-aws-ec2-metadata-token-ttl-seconds", "60");
            let token = web::text(request.send_empty())?;
            web::text(self.0.get(format!("{root}/meta-data/{path}")).header("x-aws-ec2-metadata-token", token).call())
        };
        Ok(ask().context("the instance metadata service")?.trim().to_owned())
    }

    pub fn id(&self) -> anyhow::Result<String> {
        self.ask("instance-id").context("this instance's id is unknown")
    }

    pub fn region(&self, config: &Aws) -> anyhow::Result<String> {
        let given = config.region.clone().or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION", "AWS_EC2_REGION"]));
        given.map_or_else(|| self.ask("placement/region").context("no region is set"), Ok)
    }

    /// A role's run out, so they are asked for each time.
    pub fn credentials(&self, config: &Aws) -> anyhow::Result<Credentials> {
        if let Some((id, key)) = &config.access_key {
            return Ok(Credentials::new(id, &key.0, None, None, PROVIDER));
        }
        if let Some((id, key)) = variable(&["AWS_ACCESS_KEY_ID"]).zip(variable(&["AWS_SECRET_ACCESS_KEY"])) {
            return Ok(Credentials::new(id, key, variable(&["AWS_SESSION_TOKEN"]), None, PROVIDER));
        }
        let role = self.ask("iam/security-credentials/").context("no access key is set")?;
        let document = self.ask(&format!("iam/security-credentials/{role}"))?;
        let document: serde_json::Value =
            serde_json::from_str(&document).context("the role's credentials are not JSON")?;
        let field = |name| document[name].as_str().with_context(|| format!("the role's credentials lack {name}"));
        Ok(Credentials::new(
            field("AccessKeyId")?,
            field("SecretAccessKey")?,
            Some(field("Token")?.to_owned()),
            None,
            PROVIDER,
        ))
    }
}
