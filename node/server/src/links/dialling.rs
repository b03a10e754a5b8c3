//! From a list of URIs to an open connection: over the network, or inside the node.

use std::rc::Rc;
use std::sync::atomic::Ordering;

use futures_channel::oneshot;
use leveret_broker::access::Principal;
use leveret_engine::seam::{self, Socket};
use leveret_links::{Kind, LinkId, Tls, Uri};
use leveret_protocols::amqp10::{self, client::Role};
use leveret_protocols::amqp091::client::{Broken, Client, Login};

use super::end::{CHANNEL, End};
use super::pipe;
use super::speaker::Speaker;
use crate::node::Letter;
use crate::shard::Shard;
use crate::{Encrypt, connection};

/// A socket's place among the node's connections, which are limited so that files can always be opened.
pub struct Descriptor(Rc<Shard>);

impl Descriptor {
    fn take(shard: &Rc<Shard>) -> Result<Self, Broken> {
        if shard.node.has_all_its_connections() {
            return Err(
                format!("this node has its limit of {} connections", shard.node.settings.max_connections).into()
            );
        }
        shard.node.connections[shard.index].fetch_add(1, Ordering::Relaxed);
        Ok(Self(shard.clone()))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.0.node.connections[self.0.index].fetch_sub(1, Ordering::Relaxed);
    }
}

pub async fn connect(shard: &Rc<Shard>, link: &LinkId, uris: &[Uri]) -> Result<End, Broken> {
    first_of(uris, async |uri| {
        let guest = |given: &Option<String>| given.clone().unwrap_or_else(|| "guest".to_owned());
        let client = Client::new(Login {
            connection_name: connection_name(shard, link),
            user: guest(&uri.user),
            password: guest(&uri.password),
            vhost: uri.vhost_for(link).to_owned(),
            mechanisms: uri.mechanisms.clone(),
            heartbeat_seconds: uri.heartbeat_seconds,
            frame_max: uri.frame_max,
            channel_max: uri.channel_max,
        });
        let mut end = open(shard, link, uri, client).await?;
        end.open_channel(CHANNEL).await.map(|()| end)
    })
    .await
}

/// For an end of AMQP 1.0.
pub async fn attach(
    shard: &Rc<Shard>,
    link: &LinkId,
    uris: &[Uri],
    address: &str,
    role: Role,
) -> Result<End<amqp10::client::Client>, Broken> {
    let side = if let Role::Receiver { .. } = role { "source" } else { "destination" };
    let cluster = shard.cluster_id();
    first_of(uris, async |uri| {
        let (own, host) =
            (uri.amqp_1_0.clone().unwrap_or_default(), uri.address.as_ref().map(|(host, _)| host.clone()));
        let login = amqp10::client::Login {
            container: format!("leveret-{cluster:x}-{}-{side}", link.short()),
            name: connection_name(shard, link),
            hostname: uri
                .vhost
                .as_ref()
                .map(|vhost| format!("vhost:{vhost}"))
                .or(own.hostname)
                .or(host)
                .unwrap_or_default(),
            mechanism: uri.mechanisms.first().copied().filter(|_| !own.skips_sasl),
            is_vouched_for: uri.address.is_none(),
            user: uri.user.clone().unwrap_or_default(),
            password: uri.password.clone().unwrap_or_default(),
            heartbeat_seconds: uri.heartbeat_seconds,
            frame_max: uri.frame_max,
        };
        open(shard, link, uri, amqp10::client::Client::new(login, address.to_owned(), role)).await
    })
    .await
}

/// Tries each, from a random one on, so that links spread over a cluster's nodes. The error is the last one's.
async fn first_of<E>(uris: &[Uri], open: impl AsyncFn(&Uri) -> Result<E, Broken>) -> Result<E, Broken> {
    let (first, mut failure) = (seam::random() as usize % uris.len().max(1), Broken::from("there is no URI"));
    for uri in uris.iter().cycle().skip(first).take(uris.len()) {
        let late = || Err(format!("no answer within {:?}", uri.connection_timeout).into());
        match seam::timeout_at(seam::now() + uri.connection_timeout, open(uri)).await.unwrap_or_else(late) {
            Ok(end) => return Ok(end),
            Err(broken) => failure = format!("{}: {}", uri.public, broken.reason).into(),
        }
    }
    Err(failure)
}

async fn open<C: Speaker>(shard: &Rc<Shard>, link: &LinkId, uri: &Uri, client: C) -> Result<End<C>, Broken> {
    let (socket, descriptor) = match &uri.address {
        None => {
            let (near, far) = pipe::pair();
            connection::start_direct(shard.clone(), Box::new(far), local_principal(shard, uri)?);
            (Box::new(near) as Box<dyn Socket>, None)
        }
        Some((host, port)) => {
            let descriptor = Descriptor::take(shard)?;
            let encrypt = match &uri.tls {
                Some(tls) => Some(prepare_tls(shard, tls, host).await?),
                None => None,
            };
            let mut socket = seam::connect(host, *port).await.map_err(|error| error.to_string())?;
            if let Some(encrypt) = encrypt {
                socket = encrypt(socket).await.map_err(|error| error.to_string())?;
            }
            (socket, Some(descriptor))
        }
    };
    End::open(shard.clone(), socket, descriptor, client, uri.public.clone(), uri.vhost_for(link).to_owned()).await
}

/// As in RabbitMQ, a user that is named without a password only narrows what the link may do.
fn local_principal(shard: &Shard, uri: &Uri) -> Result<Principal, Broken> {
    let (Some(user), view) = (&uri.user, shard.view()) else { return Ok(Principal::link()) };
    let found = match &uri.password {
        Some(password) => Principal::with_password(&view.metadata, user, password.as_bytes()),
        None => view.metadata.user(user).map(Principal::of),
    };
    found.ok_or_else(|| "ACCESS_REFUSED - there is no such user with that password".into())
}

async fn prepare_tls(shard: &Shard, tls: &Tls, host: &str) -> Result<Encrypt, String> {
    let (node, index, (reply, prepared)) = (shard.node.clone(), shard.index, oneshot::channel());
    let done = move |outcome| node.mailboxes[index].post([Letter::Task(Box::new(|_| drop(reply.send(outcome))))]);
    shard.node.settings.links.doorway.as_ref().ok_or("this node has no TLS")?.prepare(tls, host, Box::new(done));
    prepared.await.map_err(|_| "the node is stopping")?
}

fn connection_name(shard: &Shard, link: &LinkId) -> String {
    let view = shard.view();
    let policy = || match (link.kind, view.metadata.vhost(&link.vhost)?) {
        (Kind::Exchange, vhost) => vhost.exchange(&link.name).ok()?.policy.clone(),
        (_, vhost) => vhost.queue(&link.name).ok()?.policies[0].clone(),
    };
    match link.kind.is_shovel() {
        true => format!("Shovel {}", link.name),
        false => format!(
            "Federation link (upstream: {}, policy: {})",
            link.upstream,
            policy().as_ref().map_or("none", |it| &it.name)
        ),
    }
}
