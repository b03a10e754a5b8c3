//! Checking the parameters that define shovels and upstreams, and what their authors may reach through them.

use std::net::IpAddr;

use leveret_links::{SHOVEL, Shovel, UPSTREAM, UPSTREAM_SET, Upstream, Uri};

use crate::call::Call;
use crate::reply::Failure;
use crate::tables::{Object, required};

/// Each URI with its key and the vhost that it leads to. None for a parameter of another component.
pub type Reach = Vec<(&'static str, Uri, String)>;

pub fn check(parameter: &Object) -> Result<Reach, Failure> {
    let (component, value) = (parameter.text("component")?, required("value", parameter.get("value"))?);
    let reach = |key, uris: Vec<Uri>, usual: &str| {
        let with_vhost = |uri: Uri| (key, uri.clone(), uri.vhost.unwrap_or_else(|| usual.to_owned()));
        uris.into_iter().map(with_vhost).collect::<Reach>()
    };
    let (name, vhost) = (parameter.name("name")?, parameter.name("vhost")?);
    let checked = match component {
        SHOVEL => Shovel::parse(value, false)
            .map(|it| [reach("src-uri", it.source.uris, "/"), reach("dest-uri", it.destination.uris, "/")].concat()),
        UPSTREAM => Upstream::parse(value).map(|upstream| reach("uri", upstream.uris, &vhost)),
        UPSTREAM_SET => Upstream::check_set(value).map(|()| Reach::new()),
        _ => Ok(Reach::new()),
    };
    checked.map_err(|why| Failure::bad(format!("{component} '{name}' is refused: {why}")))
}

pub fn needs_amqp_1_0(parameter: &Object) -> bool {
    parameter
        .get("value")
        .is_some_and(|value| ["src-protocol", "dest-protocol"].iter().any(|key| value[key] == "amqp10"))
}

/// A link needs no password inside this cluster. Over loopback it could use one that everybody knows.
pub fn check_reach(call: &Call, reach: &Reach) -> Result<(), Failure> {
    let (listeners, loopback_users) = (call.node().process().listeners, &call.node().settings().amqp.loopback_users);
    let is_local = |uri: &Uri| {
        uri.address.as_ref().is_none_or(|(host, port)| {
            let address = host.parse::<IpAddr>().map(|address| address.to_canonical());
            address.map_or(host.eq_ignore_ascii_case("localhost"), |it| it.is_loopback() || it.is_unspecified())
                && listeners.iter().any(|listener| listener.address.port() == *port)
                && loopback_users.iter().any(|user| user == uri.user.as_deref().unwrap_or("guest"))
        })
    };
    let may_enter =
        |name: &str| call.by.is_operator() || call.metadata.vhost(name).is_some_and(|vhost| call.by.may_enter(vhost));
    match reach.iter().find(|(_, uri, vhost)| is_local(uri) && !may_enter(vhost)) {
        Some((key, _, vhost)) => {
            Err(Failure::bad(format!("`{key}`: user '{}' may not connect to vhost '{vhost}'", call.by.name)))
        }
        None => Ok(()),
    }
}
