//! Letting other nodes in.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use leveret_engine::peer::{GreetingError, Hello, Side, Wire, greet};
use leveret_engine::seam::channel::Waiters;
use leveret_engine::seam::{self, Instant, Listener, Socket};

use super::{Message, Question, Route, refusal_of_itself};
use crate::node::Letter;
use crate::shard::Shard;

/// More connections wait in the kernel until a handshake ends.
const MAX_GREETINGS: usize = 512;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// A node that is turned away tries again and again. It is logged once in this time, and so are this many at most.
const COMPLAINT_PERIOD: Duration = Duration::from_secs(60);
const MAX_COMPLAINTS: usize = 100;

#[derive(Default)]
struct Door {
    greetings: Cell<usize>,
    has_room: Waiters,
    complaints: RefCell<BTreeMap<(IpAddr, String), Instant>>,
}

impl Door {
    fn complain(&self, peer: SocketAddr, error: &GreetingError) {
        let (mut complaints, now) = (self.complaints.borrow_mut(), seam::now());
        complaints.retain(|_, at| now - *at < COMPLAINT_PERIOD);
        let port = if matches!(error, GreetingError::Garbage(_)) { peer.port() } else { 0 };
        let key = (peer.ip(), format!("{port} {error}"));
        if error.is_refusal() && complaints.len() < MAX_COMPLAINTS && !complaints.contains_key(&key) {
            complaints.insert(key, now);
            tracing::warn!("turned away {peer} at the peer port: {error}");
        } else {
            tracing::debug!("{peer} at the peer port: {error}");
        }
    }
}

pub fn start_accepting(shard: Rc<Shard>, mut listener: Box<dyn Listener>) {
    let door = Rc::<Door>::default();
    seam::spawn(async move {
        while !shard.mesh.is_closed.get() {
            door.has_room.until(|| (door.greetings.get() < MAX_GREETINGS).then_some(())).await;
            match poll_fn(|cx| listener.poll_accept(cx)).await {
                Ok((socket, peer)) => {
                    door.greetings.update(|greetings| greetings + 1);
                    seam::spawn(welcome(shard.clone(), door.clone(), socket, peer));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a peer: {error}");
                    seam::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
            seam::yield_now().await;
        }
    });
}

async fn welcome(shard: Rc<Shard>, door: Rc<Door>, socket: Box<dyn Socket>, peer: SocketAddr) {
    let greeted = meet(&shard, socket).await;
    door.greetings.update(|greetings| greetings - 1);
    door.has_room.wake();
    match greeted {
        Ok((mut socket, hello)) => {
            socket.release();
            shard.send(hello.shard as usize % shard.node.shards(), Letter::Peer { hello: Box::new(hello), socket });
            shard.post();
        }
        // Discovery gives a node its own address among the others.
        Err(GreetingError::Refused(reason)) if reason == refusal_of_itself(&shard.node.settings.cluster.node_name) => {}
        Err(error) => door.complain(peer, &error),
    }
}

async fn meet(shard: &Shard, mut socket: Box<dyn Socket>) -> Result<(Box<dyn Socket>, Hello), GreetingError> {
    let settings = &shard.node.settings.cluster;
    if let Some(doorway) = &settings.doorway {
        socket = doorway.accepted(socket).await?;
    }
    let (secrets, own) = ((settings.secrets)(), shard.hello());
    let mut hello = greet(&mut *socket, Side::Acceptor, &secrets, &own, |hello| shard.admit(hello)).await?;
    // Neither is a member to the other unless both are.
    hello.cluster = hello.cluster.and(own.cluster);
    Ok((socket, hello))
}

pub async fn serve_peer(shard: Rc<Shard>, hello: Hello, socket: Box<dyn Socket>) {
    let (mesh, wire, id) = (&shard.mesh, Wire::new(), shard.mesh.next_serial());
    if mesh.is_closed.get() {
        return;
    }
    mesh.accepted.borrow_mut().insert(id, (hello.id, wire.clone()));
    mesh.neighbours
        .borrow_mut()
        .entry(hello.id)
        .and_modify(|neighbour| neighbour.has_called = neighbour.wire.is_none());
    mesh.changed.wake();

    let route = Route { node: hello.id, shard: shard.index, wire: Some(id) };
    let on_message = |message| match message {
        Message::Ask { question: Question::Enquire | Question::Join(_), .. } => shard.receive(route, message),
        _ if hello.cluster.is_some() => shard.receive(route, message),
        _ => wire.close(),
    };
    let error = wire.run(socket, on_message, || shard.post()).await;
    if error.is_garbage() {
        tracing::warn!("hung up on node {:?}: {error}", hello.name);
    }
    mesh.accepted.borrow_mut().remove(&id);
    shard.broadcast(|| Letter::RouteClosed(route));
}
