//! Keeping a wire open to each other node.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use leveret_broker::metadata::Profile;
use leveret_engine::peer::{Address, GreetingError, Hello, Side, Wire, greet};
use leveret_engine::seam::{self, Socket};

use super::{Message, Neighbour, Route};
use crate::hosted_metadata::ToMetadata;
use crate::node::FIRST_SHARD;
use crate::shard::Shard;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(2);
/// A node that leaves has this long to hear that it has.
const FAREWELL: Duration = Duration::from_secs(2);

/// Dials the nodes that are new in the view, and hangs up on those that have gone from it.
pub fn follow_roster(shard: &Rc<Shard>) {
    let (view, mesh) = (shard.view(), &shard.mesh);
    for node in view.peers.iter().map(|peer| peer.id) {
        if !mesh.neighbours.borrow().contains_key(&node) {
            mesh.neighbours.borrow_mut().insert(node, Neighbour { down_since: seam::now(), ..Neighbour::default() });
            seam::spawn(keep_wire(shard.clone(), node));
        }
    }
    let (mesh, forgotten) = (mesh.clone(), view.metadata.roster().forgotten.clone());
    seam::spawn(async move {
        seam::sleep(FAREWELL).await;
        mesh.close_wires(|node| forgotten.contains(&node));
    });
}

pub async fn connect(shard: &Shard, address: &Address, own: &Hello) -> Result<(Box<dyn Socket>, Hello), GreetingError> {
    let connected = seam::timeout_at(seam::now() + CONNECT_TIMEOUT, seam::connect(&address.host, address.port)).await;
    let mut socket = connected.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))?;
    if let Some(doorway) = &shard.node.settings.cluster.doorway {
        socket = doorway.dialled(socket, &address.host).await?;
    }
    let secrets = (shard.node.settings.cluster.secrets)();
    let hello = greet(&mut *socket, Side::Dialer, &secrets, own, |hello| shard.admit(hello)).await?;
    Ok((socket, hello))
}

/// The configuration comes first, so that it can say where a node has moved while the cluster was down.
fn address_of(shard: &Shard, peer: &Profile) -> Option<Address> {
    let listed = shard.node.settings.cluster.seeds.iter().find(|seed| *seed.name == *peer.name);
    listed.map(|seed| seed.address.clone()).or(peer.address.clone().map(|(host, port)| Address { host, port }))
}

async fn keep_wire(shard: Rc<Shard>, node: u64) {
    let (mesh, mut pause, mut last_refusal) = (&shard.mesh, FIRST_PAUSE, String::new());
    let find = || shard.view().peers.iter().find(|peer| peer.id == node).cloned();
    while let Some(peer) = find().filter(|_| !mesh.is_closed.get()) {
        let attempt = match address_of(&shard, &peer) {
            Some(address) => Some(connect(&shard, &address, &shard.hello()).await),
            None => None,
        };
        pause = match attempt {
            // Any other has been wiped or is still joining, and will be heard of through the metadata.
            Some(Ok((socket, hello))) if hello.id == node && hello.cluster.is_some() && !mesh.is_closed.get() => {
                last_refusal.clear();
                run_wire(&shard, &peer, socket).await;
                FIRST_PAUSE
            }
            Some(Err(error)) if error.is_refusal() => {
                let refusal = error.to_string();
                if shard.index == FIRST_SHARD && std::mem::replace(&mut last_refusal, refusal) != last_refusal {
                    tracing::error!("cannot connect to node {}: {last_refusal}", peer.name);
                }
                PAUSE_AFTER_REFUSAL
            }
            _ => (pause * 2).min(LONGEST_PAUSE),
        };
        let has_called = || {
            mesh.neighbours
                .borrow_mut()
                .get_mut(&node)
                .and_then(|neighbour| std::mem::take(&mut neighbour.has_called).then_some(()))
        };
        seam::timeout_at(seam::now() + pause, mesh.changed.until(has_called)).await;
    }
    mesh.neighbours.borrow_mut().remove(&node);
}

async fn run_wire(shard: &Rc<Shard>, peer: &Profile, socket: Box<dyn Socket>) {
    let (mesh, node, wire) = (&shard.mesh, peer.id, Wire::new());
    mesh.neighbours.borrow_mut().insert(node, Neighbour { wire: Some(wire.clone()), ..Neighbour::default() });
    if shard.index == FIRST_SHARD {
        tracing::info!("node {} is up", peer.name);
        wire.send(&Message::Alarm(shard.alarms.own.get()));
        shard.metadata.inbox.push(ToMetadata::PeerUp(node));
    }
    shard.proxies.peer_up(shard);
    shard.rounds.add_shared_with(shard, node);
    shard.post();

    let route = Route { node, shard: shard.index, wire: None };
    let error = wire.run(socket, |message| shard.receive_answer(route, message), || shard.post()).await;

    mesh.neighbours.borrow_mut().insert(node, Neighbour { down_since: seam::now(), ..Neighbour::default() });
    mesh.questions.borrow_mut().retain(|_, (asked, _)| *asked != node);
    if shard.index == FIRST_SHARD && !mesh.is_closed.get() {
        tracing::warn!("node {} is down: {error}", peer.name);
        shard.metadata.inbox.push(ToMetadata::PeerDown);
    }
    shard.proxies.peer_down(shard, node);
    shard.rounds.look_for_orphans(shard, node);
    shard.post();
}
