//! Emptying and deleting queues, and closing connections.

use std::thread;
use std::time::Duration;

use super::listings::pid;
use super::prelude::*;

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(CTL, Cluster, ["purge_queue <queue>", "Drop a queue's ready messages",
        "Purging queue '{queue}' in vhost '{vhost}' ..."], |call| call.delete("queues/{vhost}/{queue}/contents")),
    verb(CTL, Cluster, ["delete_queue <queue> --if-empty/e --if-unused/u", "Delete a queue",
        "Deleting queue '{queue}' on vhost '{vhost}' ..."], delete_queue),
    verb(CTL, Cluster, ["close_connection <connection> <explanation>", "Close a connection, by its pid or its name",
        "Closing connection {connection}, reason: {explanation}..."], close_one),
    verb(CTL, Cluster, ["close_all_connections <explanation> --global --limit=0 --per-connection-delay=0",
        "Close a vhost's connections, or with --global the node's; the delay is in milliseconds",
        "Closing connections, reason: {explanation}..."], close_all),
    verb(CTL, Cluster, ["close_all_user_connections <username> <explanation>", "Close a user's connections",
        "Closing connections of user {username}, reason: {explanation}..."],
        |call| call.clear("connections/username/{username}?reason={explanation}")),
];

fn delete_queue(call: &Call) -> Result<Answer> {
    let (if_empty, if_unused) = (call.has("if-empty"), call.has("if-unused"));
    let route = format!("DELETE queues/{{vhost}}/{{queue}}?if-empty={if_empty}&if-unused={if_unused}");
    let deleted = call.accept(&route, call.request(&route, String::new())?).map_err(|error| failure(USAGE, error))?;
    Ok(Answer::value(call, format!("Queue was successfully deleted with {} ready messages", deleted["messages"])))
}

fn close(call: &Call, connection: &Value) -> Result<Answer> {
    call.clear(&format!("connections/{}?reason={{explanation}}", escaped(&text(&connection["name"]))))
}

fn close_one(call: &Call) -> Result<Answer> {
    let (connections, wanted) = (call.list("connections?columns=name")?, call.word("connection"));
    let found =
        connections.iter().find(|connection| connection["name"] == wanted || pid(&connection["name"]) == wanted);
    close(call, found.ok_or_else(|| call.fail(BAD_DATA, "there is no connection {connection}"))?)
}

fn close_all(call: &Call) -> Result<Answer> {
    let (limit, delay) = (call.number("limit")?, Duration::from_millis(call.number("per-connection-delay")?));
    let mut connections = call.list(if call.has("global") { "connections" } else { "vhosts/{vhost}/connections" })?;
    if call.has("global") {
        call.client()?.ensure_named()?;
        connections.retain(|connection| connection["node"] == call.node());
    }
    connections.truncate(if limit == 0 { usize::MAX } else { limit });
    for connection in &connections {
        close(call, connection)?;
        thread::sleep(delay);
    }
    Ok(Answer::value(call, format!("Closed {} connections", connections.len())))
}
