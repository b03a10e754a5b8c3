//! Shovels and federation links.

use super::prelude::*;

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(LOOKS, Cluster, ["shovel_status", "Show the cluster's shovels", "Shovel status on node {node}"],
        |call| list(call, "shovels", SHOVEL_COLUMNS)),
    verb(CTL, Cluster, ["restart_shovel <name> --static", "Have a shovel connect afresh", "Restarting shovel {name} ..."],
        |call| to_shovel(call, "DELETE", "restart")),
    verb(CTL, Cluster, ["pause_shovel <name> --static", "Stop a shovel until it is resumed", "Pausing shovel {name} ..."],
        |call| to_shovel(call, "PUT", "pause")),
    verb(CTL, Cluster, ["resume_shovel <name> --static", "Start a paused shovel", "Resuming shovel {name} ..."],
        |call| to_shovel(call, "DELETE", "pause")),
    verb(CTL, Cluster, ["delete_shovel <name> --force", "Stop a dynamic shovel, and remove its definition",
        "Deleting shovel {name} in vhost {vhost}"],
        |call| call.delete(&format!("shovels/vhost/{{vhost}}/{{name}}?force={}", call.has("force")))),
    verb(LOOKS, Cluster, ["federation_status --only-down", "Show the cluster's federation links",
        "Listing federation links on node {node}..."],
        |call| list(call, if call.has("only-down") { "federation-links/state/down" } else { "federation-links" }, LINK_COLUMNS)),
    verb(CTL, Cluster, ["restart_federation_link <id>", "Have a federation link connect afresh",
        "Restarting federation link {id} ..."], |call| to_link(call, "DELETE", "restart")),
    verb(CTL, Cluster, ["pause_federation_link <id>", "Stop a federation link until it is resumed",
        "Pausing federation link {id} ..."], |call| to_link(call, "PUT", "pause")),
    verb(CTL, Cluster, ["resume_federation_link <id>", "Start a paused federation link",
        "Resuming federation link {id} ..."], |call| to_link(call, "DELETE", "pause")),
];

const SHOVEL_COLUMNS: &str = "name vhost type state source=src_uri source_protocol=src_protocol source_queue=src_queue \
    source_address=src_address source_exchange=src_exchange source_exchange_key=src_exchange_key destination=dest_uri \
    destination_protocol=dest_protocol destination_address=dest_address destination_queue=dest_queue destination_exchange=dest_exchange \
    destination_exchange_key=dest_exchange_key termination_reason=reason last_changed=timestamp forwarded pending \
    remaining remaining_unacked node rate idle last_error";
const LINK_COLUMNS: &str = "id type vhost exchange queue upstream upstream_exchange upstream_queue status uri error \
    last_changed=timestamp forwarded pending node rate idle last_error";

fn to_shovel(call: &Call, method: &str, action: &str) -> Result<Answer> {
    let place = if call.has("static") { "static" } else { "vhost/{vhost}" };
    call.send(&format!("{method} shovels/{place}/{{name}}/{action}"), String::new())
}

fn to_link(call: &Call, method: &str, action: &str) -> Result<Answer> {
    let link = call.list("federation-links?columns=id,vhost")?.into_iter().find(|link| link["id"] == call.word("id"));
    let link = link.ok_or_else(|| call.fail(UNAVAILABLE, "there is no federation link with the id '{id}'"))?;
    call.send(
        &format!("{method} federation-links/vhost/{}/{{id}}/{action}", escaped(&text(&link["vhost"]))),
        String::new(),
    )
}
