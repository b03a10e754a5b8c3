//! A shard's connections to the other nodes.
//!
//! Each shard dials each node once, and all its queues share that wire. Answers come back on the wire that the question
//! took. A node is up, as a shard sees it, while the wire that this shard dialled is open.

mod accept;
mod dial;
mod message;
mod receive;
mod send;
mod welcome;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use leveret_engine::peer::Wire;
use leveret_engine::seam::channel::Waiters;
use leveret_engine::seam::{self, Instant};
use leveret_engine::{Call, LogId, Peers, Reply};

pub use accept::{serve_peer, start_accepting};
pub use dial::{connect, follow_roster};
pub use message::{Message, Question, Report, Route, read_message};
pub use welcome::refusal_of_itself;

/// A group that has items on their way to a node sends no more while all groups together have this much.
const BUSY_BYTES: usize = 64 << 20;

/// Another node, and the wire that this shard has dialled to it.
#[derive(Default)]
struct Neighbour {
    wire: Option<Rc<Wire>>,
    down_since: Instant,
    /// Each with the size of its items.
    calls: BTreeMap<u64, (oneshot::Sender<Reply>, usize)>,
    unanswered_bytes: usize,
    /// The node has dialled this one, so it is worth dialling it at once.
    has_called: bool,
}

#[derive(Default)]
pub struct Mesh {
    neighbours: RefCell<BTreeMap<u64, Neighbour>>,
    /// The wires that this shard has accepted, with the node of each.
    accepted: RefCell<BTreeMap<u64, (u64, Rc<Wire>)>>,
    /// With the node that was asked.
    questions: RefCell<BTreeMap<u64, (u64, oneshot::Sender<Report>)>>,
    serial: Cell<u64>,
    is_closed: Cell<bool>,
    changed: Waiters,
    pub is_reluctant: Cell<bool>,
}

impl Mesh {
    pub fn next_serial(&self) -> u64 {
        self.serial.replace(self.serial.get() + 1) + 1
    }

    pub fn wire_to(&self, node: u64) -> Option<Rc<Wire>> {
        self.neighbours.borrow().get(&node)?.wire.clone().filter(|wire| !wire.is_closed())
    }

    /// Zero if it is up.
    pub fn down_for(&self, node: u64) -> Duration {
        let down_since = self
            .neighbours
            .borrow()
            .get(&node)
            .filter(|neighbour| neighbour.wire.is_none())
            .map(|neighbour| neighbour.down_since);
        down_since.map_or(Duration::ZERO, |since| seam::now() - since)
    }

    pub fn nodes_up(&self) -> Vec<u64> {
        self.neighbours
            .borrow()
            .iter()
            .filter(|(_, neighbour)| neighbour.wire.is_some())
            .map(|(node, _)| *node)
            .collect()
    }

    /// For good: the node is stopping.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.close_wires(|_| true);
    }

    fn close_wires(&self, concerns: impl Fn(u64) -> bool) {
        let (neighbours, accepted) = (self.neighbours.borrow(), self.accepted.borrow());
        let dialled = neighbours.iter().filter_map(|(node, neighbour)| Some((*node, neighbour.wire.as_ref()?)));
        let all = dialled.chain(accepted.values().map(|(node, wire)| (*node, wire)));
        all.filter(|(node, _)| concerns(*node)).for_each(|(_, wire)| wire.close());
        self.changed.wake();
    }

    fn replied(&self, node: u64, id: u64, reply: Reply) {
        if let Some(neighbour) = self.neighbours.borrow_mut().get_mut(&node)
            && let Some((caller, bytes)) = neighbour.calls.remove(&id)
        {
            neighbour.unanswered_bytes -= bytes;
            // The caller may have stopped waiting.
            let _ = caller.send(reply);
        }
    }
}

impl Peers for Mesh {
    fn call(&self, node: u64, log: LogId, call: Call) -> oneshot::Receiver<Reply> {
        let (id, bytes, (caller, reply)) = (self.next_serial(), call.item_bytes(), oneshot::channel());
        if let Some(neighbour) = self.neighbours.borrow_mut().get_mut(&node)
            && let Some(wire) = &neighbour.wire
        {
            wire.send(&Message::Call { id, log, call });
            neighbour.calls.insert(id, (caller, bytes));
            neighbour.unanswered_bytes += bytes;
        }
        reply
    }

    fn is_up(&self, node: u64) -> bool {
        self.wire_to(node).is_some()
    }

    fn is_fresh(&self, node: u64) -> bool {
        self.wire_to(node).is_some_and(|wire| wire.is_fresh())
    }

    fn is_busy(&self, node: u64) -> bool {
        self.neighbours.borrow().get(&node).is_some_and(|neighbour| neighbour.unanswered_bytes >= BUSY_BYTES)
    }

    fn is_reluctant(&self) -> bool {
        self.is_reluctant.get()
    }
}
