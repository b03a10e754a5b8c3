//! What the node does for each request.

use std::sync::{Arc, mpsc};

use leveret_admin::Admin;
use leveret_server::Node;
use leveret_server::operations::{Operation, Outcome};

use super::protocol::{Request, Response};
use crate::departure::{Departures, Destination};
use crate::stopping::Event;

#[derive(Clone)]
pub struct Controls {
    pub admin: Admin,
    pub node: Arc<Node>,
    pub departures: Arc<Departures>,
    pub events: mpsc::Sender<Event>,
}

impl Controls {
    pub(super) fn carry_out(&self, request: Request, respond: impl FnOnce(Response)) {
        let (operation, destination) = match request {
            Request::Readiness => return respond(Response::IsReady(self.departures.is_ready())),
            Request::Join(address) => (Operation::CheckJoin { address: address.clone() }, Destination::Join(address)),
            Request::Operate(leave @ Operation::Leave { is_confirmed: true }) => (leave, Destination::Alone),
            Request::Operate(operation) => return respond(self.operate(operation).into()),
        };
        let outcome = self.depart(operation, destination);
        let must_restart = outcome.is_ok();
        // First, since the restart ends this thread.
        respond(outcome.into());
        if must_restart {
            let _ = self.events.send(Event::DepartureRecorded);
        }
    }

    fn depart(&self, operation: Operation, destination: Destination) -> Result<Outcome, String> {
        let turn = self.departures.take_turn()?;
        let outcome = self.operate(operation)?;
        let consequence = match destination {
            Destination::Join(_) => "this node has not joined",
            Destination::Alone => "this node has left, but must be restarted with an empty data directory",
        };
        turn.record(destination).map_err(|error| format!("{consequence}: {error:#}"))?;
        Ok(outcome)
    }

    fn operate(&self, operation: Operation) -> Result<Outcome, String> {
        let (reply, replied) = mpsc::channel();
        self.node.operate(operation, move |outcome| _ = reply.send(outcome));
        replied.recv().map_err(|_| "the node is stopping".to_owned())?
    }
}
