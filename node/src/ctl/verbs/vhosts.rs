//! Virtual hosts, their metadata and their limits.

use super::prelude::*;

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(CTL, Cluster, ["add_vhost <vhost_name> --description/d= --tags= --default-queue-type:classic|quorum|stream=",
        "Add a virtual host, unless it exists; tags are separated by commas", "Adding vhost \"{vhost_name}\" ..."],
        |call| if call.exists(VHOST)? { Ok(Answer::Done) } else { put(call, json!({})) }),
    verb(CTL, Cluster, ["delete_vhost <vhost_name>", "Delete a virtual host with all that is in it",
        "Deleting vhost \"{vhost_name}\" ..."], delete),
    verb(CTL, Cluster, ["update_vhost_metadata <vhost_name> --description/d= --tags= \
        --default-queue-type:classic|quorum|stream= --protected-from-deletion:true|false=",
        "Change what is named, and keep the rest", "Updating metadata of vhost \"{vhost_name}\" ..."], update),
    verb(CTL, Cluster, ["set_vhost_tags <vhost_name> [tags...]", "Replace a virtual host's tags",
        "Setting tags for virtual host \"{vhost_name}\" to [{tags}] ..."],
        |call| call.get(VHOST).and_then(|_| put(call, json!({ "tags": [] })))),
    verb(CTL, Cluster, ["enable_vhost_deletion_protection <vhost_name>", "Keep a virtual host from being deleted",
        "Protecting virtual host \"{vhost_name}\" from removal ..."], |call| protect(call, true)),
    verb(CTL, Cluster, ["disable_vhost_deletion_protection <vhost_name>", "Let a virtual host be deleted",
        "Lifting the protection of virtual host \"{vhost_name}\" ..."], |call| protect(call, false)),
    verb(CTL, Cluster, ["set_vhost_limits <definition>", "Replace max-connections and max-queues, as JSON",
        "Setting vhost limits to \"{definition}\" for vhost \"{vhost}\" ..."],
        |call| call.put(LIMITS, json!({ "value": call.json("definition")? }))),
    verb(CTL, Cluster, ["clear_vhost_limits", "Lift a virtual host's limits", "Clearing vhost \"{vhost}\" limits ..."],
        |call| call.clear(LIMITS)),
    verb(LOOKS, Cluster, ["list_vhost_limits --global", "Show a virtual host's limits, or those of all",
        "Listing vhost limits ..."], list_limits),
];

const VHOST: &str = "vhosts/{vhost_name}?disable_stats=true";
const LIMITS: &str = "parameters/vhost-limits/{vhost}/limits";
const FLAGS: [&str; 4] = ["description", "tags", "default-queue-type", "protected-from-deletion"];

/// The command line's values go over those in `body`.
fn put(call: &Call, mut body: Value) -> Result<Answer> {
    for flag in FLAGS.into_iter().filter(|flag| call.optional(flag).is_some()) {
        body[flag.replace('-', "_")] = call.words(flag).join(",").into();
    }
    call.put(VHOST, body)
}

fn update(call: &Call) -> Result<Answer> {
    if FLAGS.iter().all(|flag| call.optional(flag).is_none()) {
        return Err(failure(USAGE, format!("give at least one of --{}", FLAGS.join(", --"))));
    }
    call.get(VHOST).and_then(|_| put(call, json!({})))
}

fn protect(call: &Call, is_protected: bool) -> Result<Answer> {
    let method = if is_protected { "POST" } else { "DELETE" };
    call.send(&format!("{method} vhosts/{{vhost_name}}/deletion/protection"), "{}".to_owned())
}

fn delete(call: &Call) -> Result<Answer> {
    if call.get(VHOST)?["protected_from_deletion"] == true {
        return Err(
            call.fail(BAD_DATA, "'{vhost_name}' is protected from deletion; see disable_vhost_deletion_protection")
        );
    }
    call.delete(VHOST)
}

fn list_limits(call: &Call) -> Result<Answer> {
    if call.has("global") {
        return list_encoded(call.list("vhost-limits")?, "value", "vhost limits=value");
    }
    let limits = call.list("vhost-limits/{vhost}")?;
    Ok(limits.first().map_or(Answer::table(&[], []), |limits| Answer::value(call, limits["value"].to_string())))
}
