//! What the node does for each request.

use std::sync::{Arc, mpsc};
use std::{process, thread};

use leveret_admin::Admin;
use leveret_engine::peer::Address;
use leveret_server::Node;
use leveret_server::operations::{Operation, Outcome};

use super::protocol::{About, Reply, Request, Response, Stage, UNEXPECTED};
use crate::departure::{Departures, Destination};
use crate::stopping::Event;

#[derive(Clone)]
pub struct Controls {
    pub name: String,
    pub admin: Admin,
    pub node: Arc<Node>,
    pub departures: Arc<Departures>,
    pub events: mpsc::Sender<Event>,
}

impl Controls {
    pub(super) fn carry_out(&self, request: Request, respond: impl FnOnce(Response)) {
        let departure = match request {
            Request::Readiness => return respond(Response::IsReady(self.departures.is_ready())),
            Request::Describe => return respond(Response::About(self.describe())),
            Request::Api { method, path, body } => {
                let reply = self.admin.call(&method, &path, body.into_bytes());
                let body = String::from_utf8_lossy(&reply.body).into_owned();
                return respond(Response::Api(Reply { status: reply.status, body }));
            }
            Request::Pause(is_paused) => {
                self.departures.set_paused(is_paused);
                self.node.pause(is_paused);
                // This is answered by the shard that accepts clients, and so only after it has heard of the pause.
                self.admin.call("GET", "/api/health/checks/is-in-service", Vec::new());
                return respond(Response::Done);
            }
            Request::Backup | Request::Restore { .. } => return respond(Response::Error("that needs a socket".into())),
            Request::Stop => {
                respond(Response::Done);
                let _ = self.events.send(Event::StopRequested);
                loop {
                    thread::park();
                }
            }
            Request::Join(address) => {
                self.depart(Some(Operation::CheckJoin { address: address.clone() }), Destination::Join(address))
            }
            Request::Reset { is_forced } => self.reset(is_forced),
            Request::Operate(leave @ Operation::Leave { is_confirmed: true }) => {
                self.depart(Some(leave), Destination::Alone)
            }
            Request::Operate(operation) => return respond(self.operate(operation).into()),
        };
        let must_restart = departure.is_ok();
        // First, since the restart ends this thread.
        respond(departure.unwrap_or_else(Response::Error));
        if must_restart {
            let _ = self.events.send(Event::DepartureRecorded);
        }
    }

    /// For the HTTP API, which cannot restart the node by itself.
    pub fn join_or_leave(&self, address: Option<Address>, respond: impl FnOnce(Result<Outcome, String>)) {
        let request = address.map_or(Request::Operate(Operation::Leave { is_confirmed: true }), Request::Join);
        self.carry_out(request, |response| match response {
            Response::Outcome(outcome) => respond(Ok(outcome)),
            Response::Error(reason) => respond(Err(reason)),
            _ => respond(Err(UNEXPECTED.to_owned())),
        });
    }

    fn describe(&self) -> About {
        let stage = match (self.departures.is_paused(), self.departures.is_ready()) {
            (true, _) => Stage::Paused,
            (false, true) => Stage::Running,
            (false, false) => Stage::Booting,
        };
        About { name: self.name.clone(), pid: process::id(), stage }
    }

    fn reset(&self, is_forced: bool) -> Result<Response, String> {
        let must_leave =
            !is_forced && matches!(self.operate(Operation::Status)?, Outcome::Status(status) if status.nodes.len() > 1);
        self.depart(must_leave.then_some(Operation::Leave { is_confirmed: true }), Destination::Alone)
    }

    /// With no operation to carry out first, even a node that has not found its cluster may depart.
    fn depart(&self, operation: Option<Operation>, destination: Destination) -> Result<Response, String> {
        let turn = self.departures.take_turn(operation.is_some())?;
        let outcome = operation.map(|operation| self.operate(operation)).transpose()?;
        let consequence = match (&destination, &outcome) {
            (Destination::Join(_), _) => "this node has not joined",
            (Destination::Alone, Some(_)) => "this node has left, but must be restarted with an empty data directory",
            (Destination::Alone, None) => "this node is not reset",
        };
        turn.record(destination).map_err(|error| format!("{consequence}: {error:#}"))?;
        Ok(outcome.map_or(Response::Done, Response::Outcome))
    }

    fn operate(&self, operation: Operation) -> Result<Outcome, String> {
        let (reply, replied) = mpsc::channel();
        self.node.operate(operation, move |outcome| _ = reply.send(outcome));
        replied.recv().map_err(|_| "the node is stopping".to_owned())?
    }
}
