//! Telling, asking and answering other nodes. A node can send any message to itself.

use std::rc::Rc;

use futures_channel::oneshot;
use leveret_engine::Peers;

use super::{Message, Question, Report, Route};
use crate::node::Letter;
use crate::shard::Shard;

impl Shard {
    pub fn me(&self) -> u64 {
        self.node.identity().id
    }

    pub fn can_reach(&self, node: u64) -> bool {
        node == self.me() || self.mesh.is_up(node)
    }

    pub fn can_reach_majority(&self, nodes: &[u64]) -> bool {
        nodes.iter().filter(|node| self.can_reach(**node)).count() > nodes.len() / 2
    }

    fn own_route(&self) -> Route {
        Route { node: self.me(), shard: self.index, wire: None }
    }

    /// It is lost if the node is down.
    pub fn tell(self: &Rc<Self>, node: u64, message: Message) {
        if node == self.me() {
            self.receive(self.own_route(), message);
        } else if let Some(wire) = self.mesh.wire_to(node) {
            wire.send(&message);
        }
    }

    pub fn tell_peers(self: &Rc<Self>, message: impl Fn() -> Message) {
        self.mesh.nodes_up().into_iter().for_each(|node| self.tell(node, message()));
    }

    /// `None` if the node is down, or goes down before it answers.
    pub async fn ask(self: &Rc<Self>, node: u64, question: Question) -> Option<Report> {
        let (id, (asker, report)) = (self.mesh.next_serial(), oneshot::channel());
        self.can_reach(node).then_some(())?;
        self.mesh.questions.borrow_mut().insert(id, (node, asker));
        self.tell(node, Message::Ask { id, question });
        report.await.ok()
    }

    pub async fn ask_shard(self: &Rc<Self>, shard: usize, question: Question) -> Option<Report> {
        let (id, (asker, report)) = (self.mesh.next_serial(), oneshot::channel());
        self.mesh.questions.borrow_mut().insert(id, (self.me(), asker));
        self.send(shard, Letter::Message(self.own_route(), Message::Ask { id, question }));
        self.post();
        report.await.ok()
    }

    pub fn answer(self: &Rc<Self>, route: Route, message: Message) {
        match route.wire {
            _ if route.shard != self.index => self.send(route.shard, Letter::Answer(route, message)),
            None => self.receive_answer(route, message),
            Some(id) => self.mesh.accepted.borrow().get(&id).into_iter().for_each(|(_, wire)| wire.send(&message)),
        }
    }
}
