//! Checking the parameters that define shovels and upstreams, and what their authors may reach through them.

use leveret_links::{SHOVEL, Shovel, UPSTREAM, UPSTREAM_SET, Upstream, Uri};

use crate::call::Call;
use crate::json::{Object, required};
use crate::reply::Failure;

/// Each URI with its key and the vhost that it leads to. None for a parameter of another component.
pub type Reach = Vec<(&'static str, Uri, String)>;

pub fn check(parameter: &Object) -> Result<Reach, Failure> {
    let (component, value) = (parameter.text("component")?, required("value", parameter.get("value"))?);
    let (name, vhost) = (parameter.name("name")?, parameter.name("vhost")?);
    let reach = |key, uris: Vec<Uri>| {
        let with_vhost = |uri: Uri| (key, uri.clone(), uri.vhost_from(&vhost, component == SHOVEL).to_owned());
        uris.into_iter().map(with_vhost).collect::<Reach>()
    };
    let checked = match component {
        SHOVEL => Shovel::parse(value, false)
            .map(|it| [reach("src-uri", it.source.uris), reach("dest-uri", it.destination.uris)].concat()),
        UPSTREAM => Upstream::parse(value).map(|upstream| reach("uri", upstream.uris)),
        UPSTREAM_SET => Upstream::check_set(value).map(|()| Reach::new()),
        _ => Ok(Reach::new()),
    };
    checked.map_err(|why| Failure::bad(format!("{component} '{name}' is refused: {why}")))
}

pub fn caveat(reach: &Reach) -> Option<String> {
    let ignored = reach.iter().flat_map(|(key, uri, _)| uri.ignored.iter().map(move |it| format!("`{it}` in `{key}`")));
    Some(Vec::from_iter(ignored).join(", ")).filter(|all| !all.is_empty()).map(|all| format!("{all} has no effect"))
}

/// A link needs no password inside this cluster. Over loopback it could use one that everybody knows.
async fn is_local(call: &Call, uri: &Uri) -> bool {
    let Some((host, port)) = &uri.address else { return true };
    let is_confined = |user: &String| user == uri.user.as_deref().unwrap_or("guest");
    call.node().settings().amqp.loopback_users.iter().any(is_confined)
        && call.node().process().listeners.iter().any(|listener| listener.address.port() == *port)
        && tokio::net::lookup_host((&**host, *port)).await.is_ok_and(|addresses| {
            addresses.map(|address| address.ip().to_canonical()).any(|it| it.is_loopback() || it.is_unspecified())
        })
}

pub async fn check_reach(call: &Call, reach: &Reach) -> Result<(), Failure> {
    for (key, uri, vhost) in reach {
        // Over AMQP 1.0, the broker chooses for a client that names none.
        let is_unnamed = uri.amqp_1_0.is_some() && uri.vhost.is_none();
        let vhost: &str = if is_unnamed { &call.node().settings().amqp.default_vhost } else { vhost };
        let may_enter = call.by.is_operator() || call.metadata.vhost(vhost).is_some_and(|it| call.by.may_enter(it));
        if !may_enter && is_local(call, uri).await {
            return Err(Failure::bad(format!("`{key}`: user '{}' may not connect to vhost '{vhost}'", call.by.name)));
        }
    }
    Ok(())
}
