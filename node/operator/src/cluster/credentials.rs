//! The Secrets of a cluster: its default user, the nodes' shared secret, and its certificates.

use super::configuration::value_of;
use super::identity::Cluster;
use super::ports;
use crate::admin::escaped;
use crate::kubernetes::{Fields, Kind};
use crate::secrets::{self, Login, random_text};
use crate::trouble::{Attempt, Reason};

pub const CLUSTER_SECRET_KEY: &str = "secret";

pub fn default_user_secret(cluster: &Cluster) -> String {
    let external = &cluster.spec.secret_backend.external_secret.name;
    if external.is_empty() { cluster.child("default-user") } else { external.clone() }
}

pub async fn login(cluster: &Cluster<'_>) -> Attempt<Login> {
    Login::in_secret(&cluster.namespace.require(Kind::SECRET, &default_user_secret(cluster)).await?)
}

fn configured<'a>(cluster: &'a Cluster, key: &str) -> Option<&'a str> {
    value_of(&cluster.spec.rabbitmq.additional_config, key)
}

/// Once the cluster is founded, a new password would be one that the nodes do not know.
pub async fn keep_default_user(cluster: &Cluster<'_>, is_founded: bool) -> Attempt<Login> {
    let name = default_user_secret(cluster);
    let existing = cluster.namespace.get(Kind::SECRET, &name).await?;
    let login = match &existing {
        Some(secret) if !secret.is_owned_by(cluster.resource) => return Login::in_secret(secret),
        Some(secret) => Login::in_secret(secret)?,
        None if is_founded || !cluster.spec.secret_backend.external_secret.name.is_empty() => {
            let advice = "make it, with the `username` and `password` of an administrator";
            return Err(Reason::MissingReference.because(format!("there is no Secret `{name}`; {advice}")));
        }
        None => {
            let given = |key| configured(cluster, key).map(str::to_owned);
            let username = given("default_user").unwrap_or(format!("default_user_{}", random_text()?));
            Login { username, password: given("default_pass").unwrap_or(random_text()?) }
        }
    };
    let (scheme, port) = if cluster.spec.tls.is_on() { ("amqps", ports::AMQPS) } else { ("amqp", ports::AMQP) };
    let (host, port) = (cluster.service_host(), port.number.to_string());
    let uri = format!("{scheme}://{}:{}@{host}:{port}/", escaped(&login.username), escaped(&login.password));
    let values = [
        ("username", &*login.username),
        ("password", &login.password),
        ("host", &host),
        ("port", &port),
        ("connection_string", &uri),
        ("provider", "rabbitmq"),
        ("type", "rabbitmq"),
    ];
    let values = values.map(|(key, value)| (key, Some(value)));
    secrets::store(cluster.namespace, cluster.resource, &name, existing.as_ref(), &values).await?;
    Ok(login)
}

pub fn warning(cluster: &Cluster, login: &Login) -> Option<String> {
    let pairs = [("default_user", &login.username), ("default_pass", &login.password)];
    let (key, _) = pairs.iter().find(|(key, actual)| configured(cluster, key).is_some_and(|it| it != *actual))?;
    Some(format!("`{key}` has no effect, since Secret `{}` has another", default_user_secret(cluster)))
}

/// One that is lost can be made anew, since running nodes read their file again.
pub async fn keep_cluster_secret(cluster: &Cluster<'_>) -> Attempt<()> {
    let name = cluster.child("cluster-secret");
    if let Some(secret) = cluster.namespace.get(Kind::SECRET, &name).await? {
        return secrets::required(&secret, CLUSTER_SECRET_KEY).map(drop);
    }
    let values = [(CLUSTER_SECRET_KEY, Some(&*random_text()?))];
    secrets::store(cluster.namespace, cluster.resource, &name, None, &values).await
}

/// A pod would wait for a missing one, and so no node is stopped for it.
pub async fn check_certificates(cluster: &Cluster<'_>) -> Attempt<()> {
    let tls = &cluster.spec.tls;
    let needed = [(&tls.secret_name, &["tls.crt", "tls.key"][..]), (&tls.ca_secret_name, &["ca.crt"])];
    for (name, keys) in needed.into_iter().filter(|(name, _)| !name.is_empty()) {
        let secret = cluster.namespace.require(Kind::SECRET, name).await?;
        keys.iter().try_for_each(|key| secrets::required(&secret, key).map(drop))?;
    }
    Ok(())
}

/// Every `ca.crt` in those Secrets.
pub async fn authorities(cluster: &Cluster<'_>, secret_names: &[&str]) -> Attempt<String> {
    let mut pem = String::new();
    for name in secret_names {
        let secret = cluster.namespace.get(Kind::SECRET, name).await?.unwrap_or_default();
        pem += &(secrets::optional(&secret, "ca.crt")?.unwrap_or_default() + "\n");
    }
    Ok(pem)
}
