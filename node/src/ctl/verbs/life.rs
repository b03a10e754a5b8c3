//! Waiting for a node, and stopping it.

use std::path::Path;

use super::membership::member;
use super::prelude::*;
use crate::control::{Silence, Stage};

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(LOOKS, Process, ["ping", "Check that the node's process answers", "Will ping {node}."],
        |call| Ok(Answer::value(call, "Ping succeeded".to_owned()))),
    verb(LOOKS, Nothing, ["await_startup", "Wait until the node serves clients, for 300 s", ""],
        await_startup),
    verb(LOOKS, Nothing, ["wait [pidfile] --pid/P=", 
        "As await_startup, but fail if that process ends; the pid file is not read", ""],
        await_startup),
    verb(CTL, Nothing, ["stop [pidfile] --idempotent", "Stop the node, and wait until its process has ended",
        "Stopping and halting the node ..."], stop),
    verb(CTL, Process, ["shutdown --wait --no-wait", "Stop the node", "Shutting down node {node} ..."], stop),
    verb(CTL, Process, ["stop_app", "Close and refuse client connections and hand leads over, until start_app",
        "Stopping rabbit application on node {node} ..."], |call| call.client()?.pause(true).map(|()| Answer::Done)),
    verb(CTL, Process, ["start_app", "Serve clients again", "Starting node {node} ..."],
        |call| call.client()?.pause(false).and_then(|()| await_startup(call))),
];

/// The node's process need not have begun yet.
fn await_startup(call: &Call) -> Result<Answer> {
    let pid: Option<u32> = call.optional("pid").map(|_| call.number("pid")).transpose()?;
    call.wait(300, || {
        if pid.is_some_and(|pid| !Path::new(&format!("/proc/{pid}")).exists()) {
            return Err(call.fail(UNAVAILABLE, "process {pid} is not running"));
        }
        let found = call.find().and_then(|(client, about)| client.ensure_named().map(|()| about));
        match found {
            Ok(about) => {
                Ok((about.stage != Stage::Running).then(|| format!("node {} does not serve clients", about.name)))
            }
            Err(error) if error.is::<Silence>() => Ok(Some(error.to_string())),
            Err(error) => Err(error),
        }
    })?;
    call.reach().map(|_| Answer::Done)
}

fn stop(call: &Call) -> Result<Answer> {
    let is_gone = || match call.client() {
        Err(error) => matches!(error.downcast_ref(), Some(Silence::NotRunning(_))),
        Ok(client) => {
            client.stands_in_for.as_ref().is_some_and(|name| member(call, name).is_ok_and(|node| !node.is_up))
        }
    };
    if call.has("idempotent") && is_gone() {
        return Ok(Answer::value(call, "The node is no longer running".to_owned()));
    }
    call.client()?.ensure_named()?;
    call.client()?.stop(!call.has("no-wait")).map(|()| Answer::Done)
}
