//! Meeting the other site, and settling which of the two serves.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use leveret_broker::metadata::Role;
use leveret_engine::peer::{GreetingError, Hello, Side, greet};
use leveret_engine::seam::{self, Listener, Socket};

use super::line::{Introduction, Line, Message, PATIENCE, VERSIONS, out_of_turn};
use super::pacing::Allowance;
use super::{dialling, following, serving};
use crate::hosted_metadata::ToMetadata;
use crate::shard::Shard;

const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(400);
/// A primary that has had a standby waits this long at its start, to hear whether it still is the primary.
const START_PATIENCE: Duration = Duration::from_millis(1500);
const WATCH_INTERVAL: Duration = Duration::from_millis(10);
const MAX_GREETINGS: usize = 64;

pub enum Part {
    Follow,
    Serve,
    /// They have nothing more to say to each other.
    None,
}

/// Returns when the node may serve clients, if its role lets it.
pub async fn start(shard: &Rc<Shard>, listeners: Vec<Box<dyn Listener>>) {
    let settings = &shard.node.settings.standby;
    let can_meet = !listeners.is_empty() || !settings.primaries.is_empty();
    listeners.into_iter().for_each(|listener| seam::spawn(accept(shard.clone(), listener)));
    dialling::start(shard);
    let deadline = seam::now() + START_PATIENCE;
    let may_be_superseded = || {
        let view = shard.view();
        view.metadata.site().role == Role::Primary && view.metadata.site().lineage != 0
    };
    while can_meet && may_be_superseded() && !shard.sites.has_met_one.get() && seam::now() < deadline {
        seam::sleep(WATCH_INTERVAL).await;
    }
}

pub fn introduction(shard: &Shard) -> Introduction {
    let (view, cluster) = (shard.view(), shard.cluster_id());
    let site = view.metadata.site();
    let (lineage, generation) = match site.lineage {
        // It must not supersede a primary that it is ready to follow.
        _ if site.may_follow_stranger => (0, 0),
        0 if site.role != Role::Standby => (cluster, site.generation),
        lineage => (lineage, site.generation),
    };
    Introduction {
        cluster,
        lineage,
        generation,
        role: site.role,
        is_able: shard.can_speak_for_site(),
        dials: !shard.node.settings.standby.primaries.is_empty(),
    }
}

/// The handshake's own words are for the nodes of a cluster.
fn explain(error: &GreetingError) -> String {
    match error {
        GreetingError::WrongSecret => "the two sites have no standby secret in common".to_owned(),
        other => {
            other.to_string().replace("cluster_tls", "standby.tls").replace("cluster protocol", "standby protocol")
        }
    }
}

pub async fn meet(
    shard: &Rc<Shard>,
    socket: impl Future<Output = io::Result<Box<dyn Socket>>>,
    (side, place): (Side, &str),
) -> Result<(Line, Introduction, Part), String> {
    let socket = seam::timeout_at(seam::now() + PATIENCE, socket).await;
    let mut socket = socket.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())).map_err(|it| explain(&it.into()))?;
    let (secrets, own) =
        ((shard.node.settings.standby.secrets)(), Hello { cluster: None, versions: VERSIONS, ..shard.hello() });
    let hello = greet(&mut *socket, side, &secrets, &own, |_| Ok(())).await.map_err(|error| explain(&error))?;
    let (line, own) = (Line::open(socket, format!("{} at {place}", hello.name.escape_debug())), introduction(shard));
    line.send(Message::Introduction(own));
    let Message::Introduction(theirs) = line.next().await? else { return out_of_turn() };
    let is_kin = own.lineage == theirs.lineage && own.cluster != theirs.cluster;
    while is_kin && shard.view().metadata.site().is_superseded_by(theirs.generation) {
        shard.metadata.inbox.push(ToMetadata::Superseded(theirs.generation));
        seam::sleep(WATCH_INTERVAL).await;
    }
    shard.sites.has_met_one.update(|has| has || is_kin);
    let are_rivals = own.role == Role::Primary && theirs.role == Role::Primary && own.lineage != theirs.lineage;
    if are_rivals && shard.sites.strangers.borrow_mut().insert(theirs.cluster) {
        tracing::warn!(
            "standby: {} is a primary too, and holds other data, so both sites serve; run `leveret standby demote` at \
             the one that is to follow",
            line.peer
        );
    }
    part_of(&own, &theirs).map(|part| (line, theirs, part))
}

fn part_of(own: &Introduction, theirs: &Introduction) -> Result<Part, String> {
    let leads = |site: &Introduction| matches!(site.role, Role::Primary | Role::Sealed { .. });
    let refusal = match own.role {
        _ if own.cluster == theirs.cluster => "it is a node of this very cluster",
        _ if leads(own) && theirs.role == Role::Standby && own.is_able && theirs.is_able => return Ok(Part::Serve),
        Role::Standby if !leads(theirs) => return Err(format!("it is no primary: its role is {}", theirs.role.name())),
        Role::Standby if ![0, theirs.lineage].contains(&own.lineage) => {
            "it holds other data than the primary that this site has followed; `leveret standby demote` follows it \
             all the same"
        }
        Role::Standby if theirs.generation < own.generation => "a later primary has superseded it",
        Role::Standby if !theirs.is_able => "it is cut off from its cluster, or is stopping",
        Role::Standby if own.is_able => return Ok(Part::Follow),
        _ => return Ok(Part::None),
    };
    Err(refusal.to_owned())
}

async fn accept(shard: Rc<Shard>, mut listener: Box<dyn Listener>) {
    let greetings = Allowance::new(MAX_GREETINGS);
    while !shard.progress.should_stop.get() {
        let (shard, share) = (shard.clone(), greetings.take(1).await);
        match poll_fn(|cx| listener.poll_accept(cx)).await {
            Ok((socket, peer)) => seam::spawn(async move {
                let doorway = shard.node.settings.standby.doorway.clone();
                let socket = async {
                    match doorway {
                        Some(doorway) => doorway.accepted(socket).await,
                        None => Ok(socket),
                    }
                };
                let host = peer.ip().to_canonical().to_string();
                let met = meet(&shard, socket, (Side::Acceptor, &host)).await;
                drop(share);
                match met {
                    Ok((line, theirs, Part::Serve)) => serving::run(&shard, line, theirs, introduction(&shard)).await,
                    Ok((line, theirs, Part::Follow)) if matches!(line.next().await, Ok(Message::Offer)) => {
                        following::run(&shard, line, theirs).await;
                    }
                    Ok(_) => {}
                    // Whoever dials is told the same, and says so.
                    Err(reason) => tracing::debug!("{host} at the standby port: {reason}"),
                }
            }),
            Err(error) => {
                tracing::warn!("cannot accept a standby: {error}");
                seam::sleep(ACCEPT_AGAIN_AFTER).await;
            }
        }
        seam::yield_now().await;
    }
}
