//! The operations of `leveret cluster`, with the answers that its `--json` prints.

use leveret_engine::peer::Address;
use leveret_server::operations::{Operation, Outcome, QueueName};
use serde_json::{Value as Json, json};

use crate::call::Call;
use crate::reply::{self, Answer, Failure};

/// What is inside the variant.
fn to_json(outcome: &Outcome) -> Json {
    json!(outcome).as_object_mut().and_then(|variant| variant.values_mut().next().map(Json::take)).unwrap_or_default()
}

/// Queues that are not whole come first, so that a `limit` leaves out the healthy ones.
pub async fn status(call: &Call) -> Answer {
    let Outcome::Status(mut status) = call.operate(Operation::Status).await? else { return Err(Failure::missing()) };
    let count = status.queues.len();
    status.queues.sort_by_key(|queue| (queue.group.is_whole, queue.kind == "classic"));
    status.queues.truncate(call.number("limit")?.map_or(usize::MAX, |limit| limit as usize));
    let mut json = json!(status);
    json["queue_count"] = count.into();
    reply::ok(&json)
}

pub async fn quorum_critical(call: &Call) -> Answer {
    reply::ok(&to_json(&call.operate(Operation::QuorumCritical).await?))
}

/// What can lose something only says what, unless `confirm` is set.
pub async fn operate(call: &Call) -> Answer {
    let object = call.object()?;
    let is_confirmed = object.flag("confirm")?.unwrap_or(false);
    let address = || {
        let address = leveret_config::peer_address(object.text("address")?);
        address.map(|(host, port)| Address { host, port }).map_err(|why| Failure::bad(format!("`address`: {why}")))
    };
    let here = &call.node().settings().cluster.node_name;
    let is_elsewhere = object.optional_text("node")?.is_some_and(|node| node != here);
    let operation = match call.named("operation") {
        // Behind a load balancer, a request can reach any node.
        "drain" | "revive" | "join" | "leave" if is_elsewhere => {
            return Err(Failure::bad(format!("this is node {here}; send the request to the node that it names")));
        }
        "drain" => Operation::Drain,
        "revive" => Operation::Revive,
        "rebalance" => Operation::Rebalance,
        "forget" => Operation::Forget { node: object.text("node")?.to_owned(), is_confirmed },
        "force" if object.flag("metadata")? == Some(true) => Operation::Force { queue: None, is_confirmed },
        "force" => {
            let vhost = object.optional_text("vhost")?.unwrap_or("/").to_owned();
            Operation::Force { queue: Some(QueueName { vhost, name: object.text("queue")?.to_owned() }), is_confirmed }
        }
        "join" if is_confirmed => return depart(call, Some(address()?)).await,
        "leave" if is_confirmed => return depart(call, None).await,
        "join" => Operation::CheckJoin { address: address()? },
        "leave" => Operation::Leave { is_confirmed },
        _ => return Err(Failure::missing()),
    };
    reply::ok(&to_json(&call.operate(operation).await?))
}

async fn depart(call: &Call, address: Option<Address>) -> Answer {
    let (host, (respond, outcome)) = (call.state.options.host.clone(), tokio::sync::oneshot::channel());
    tokio::task::spawn_blocking(move || host.depart(address, Box::new(|outcome| drop(respond.send(outcome)))));
    reply::ok(&to_json(&outcome.await.map_err(|_| Failure::stopping())?.map_err(Failure::bad)?))
}
