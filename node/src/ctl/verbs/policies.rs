//! Policies and parameters.

use super::prelude::*;

/// What these verbs have always exited with when a policy is refused.
const REFUSED: u8 = 1;

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(CTL, Cluster, ["set_policy <name> <pattern> <definition> --priority=0 \
        --apply-to:all|exchanges|queues|classic_queues|quorum_queues|streams=all",
        "Add or replace a policy, such as '{\"max-length\": 1000}'; it applies at once",
        "Setting policy \"{name}\" for pattern \"{pattern}\" to \"{definition}\" with priority \"{priority}\" for vhost \
        \"{vhost}\" ..."], |call| set(call, "policies/{vhost}/{name}")),
    verb(CTL, Cluster, ["clear_policy <name>", "Remove a policy", "Clearing policy \"{name}\" on vhost \"{vhost}\" ..."],
        |call| call.delete("policies/{vhost}/{name}")),
    verb(LOOKS, Cluster, ["list_policies", "Show the policies", "Listing policies for vhost \"{vhost}\" ..."],
        |call| list_encoded(call.list("policies/{vhost}")?, "definition", COLUMNS)),
    verb(CTL, Cluster, ["set_operator_policy <name> <pattern> <definition> --priority=0 \
        --apply-to:all|exchanges|queues|classic_queues|quorum_queues|streams=all",
        "Add or replace an operator policy, whose limits hold whatever arguments and policies say",
        "Setting operator policy override \"{name}\" for pattern \"{pattern}\" to \"{definition}\" with priority \
        \"{priority}\" for vhost \"{vhost}\" ..."], |call| set(call, "operator-policies/{vhost}/{name}")),
    verb(CTL, Cluster, ["clear_operator_policy <name>", "Remove an operator policy",
        "Clearing operator policy \"{name}\" on vhost \"{vhost}\" ..."],
        |call| call.delete("operator-policies/{vhost}/{name}")),
    verb(LOOKS, Cluster, ["list_operator_policies", "Show the operator policies",
        "Listing operator policy overrides for vhost \"{vhost}\" ..."],
        |call| list_encoded(call.list("operator-policies/{vhost}")?, "definition", COLUMNS)),
    // Values may hold passwords, so the banners leave them out.
    verb(CTL, Trust, ["set_parameter <component> <name> <value>", "Set a runtime parameter to a JSON value",
        "Setting runtime parameter \"{name}\" for component \"{component}\" in vhost \"{vhost}\" ..."],
        |call| call.put("parameters/{component}/{vhost}/{name}", json!({ "value": call.json("value")? }))),
    verb(CTL, Cluster, ["clear_parameter <component> <name>", "Remove a runtime parameter",
        "Clearing runtime parameter \"{name}\" for component \"{component}\" on vhost \"{vhost}\" ..."],
        |call| call.delete("parameters/{component}/{vhost}/{name}")),
    verb(LOOKS, Cluster, ["list_parameters", "Show the runtime parameters",
        "Listing runtime parameters for vhost \"{vhost}\" ..."], list_parameters),
    verb(CTL, Trust, ["set_global_parameter <name> <value>", "Set a global parameter to a JSON value",
        "Setting global runtime parameter \"{name}\" ..."],
        |call| call.put("global-parameters/{name}", json!({ "value": call.json("value")? }))),
    verb(CTL, Cluster, ["clear_global_parameter <name>", "Remove a global parameter",
        "Clearing global runtime parameter \"{name}\" ..."], |call| call.delete("global-parameters/{name}")),
    verb(LOOKS, Cluster, ["list_global_parameters", "Show the global parameters",
        "Listing global runtime parameters ..."],
        |call| list_encoded(call.list("global-parameters")?, "value", "name value")),
];

const COLUMNS: &str = "vhost name pattern apply-to definition priority";

fn set(call: &Call, path: &str) -> Result<Answer> {
    let (pattern, apply_to, priority): (_, _, i64) =
        (call.word("pattern"), call.word("apply-to"), call.number("priority")?);
    let body = |definition| json!({ "pattern": pattern, "apply-to": apply_to, "priority": priority, "definition": definition });
    let outcome = call.json("definition").and_then(|definition| call.put(path, body(definition)));
    outcome.map_err(|error| match exit_code(&error) {
        UNAVAILABLE => failure(REFUSED, format!("{error:#}")),
        _ => error,
    })
}

fn list_parameters(call: &Call) -> Result<Answer> {
    call.get("vhosts/{vhost}?disable_stats=true")?;
    let mut parameters = call.list("parameters")?;
    parameters.retain(|parameter| parameter["vhost"] == call.word("vhost"));
    list_encoded(parameters, "value", "component name value")
}
