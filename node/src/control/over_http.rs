//! Joining and leaving for the HTTP API, which cannot restart the node by itself.

use leveret_engine::peer::Address;
use leveret_server::operations::{Operation, Outcome};

use super::Controls;
use super::protocol::{Request, Response};

impl Controls {
    pub fn join_or_leave(&self, address: Option<Address>, respond: impl FnOnce(Result<Outcome, String>)) {
        let request = address.map_or(Request::Operate(Operation::Leave { is_confirmed: true }), Request::Join);
        self.carry_out(request, |response| match response {
            Response::Outcome(outcome) => respond(Ok(outcome)),
            Response::Error(reason) => respond(Err(reason)),
            _ => respond(Err("the node answered another question".to_owned())),
        });
    }
}
