//! What users may do in vhosts.

use super::prelude::*;

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(CTL, Cluster, ["set_permissions <username> <configure> <write> <read>",
        "Let a user use a vhost, with a pattern of names for each kind of access",
        "Setting permissions for user \"{username}\" in vhost \"{vhost}\" ..."],
        |call| call.put("permissions/{vhost}/{username}", fields(call, ACCESS))),
    verb(CTL, Cluster, ["set_permissions_globally <username> <configure> <write> <read>",
        "The same, in every vhost that there is now",
        "Setting permissions for user \"{username}\" in all virtual hosts ..."], set_globally),
    verb(CTL, Cluster, ["clear_permissions <username>", "Shut a user out of a vhost",
        "Clearing permissions for user \"{username}\" in vhost \"{vhost}\" ..."],
        |call| call.clear("permissions/{vhost}/{username}")),
    verb(LOOKS, Cluster, ["list_permissions", "Show who may use a vhost",
        "Listing permissions for vhost \"{vhost}\" ..."],
        |call| list(call, "vhosts/{vhost}/permissions", "user configure write read")),
    verb(LOOKS, Cluster, ["list_user_permissions <username>", "Show which vhosts a user may use",
        "Listing permissions for user \"{username}\" ..."],
        |call| list(call, "users/{username}/permissions", "vhost configure write read")),
    verb(CTL, Cluster, ["set_topic_permissions <username> <exchange> <write> <read>",
        "Limit the routing keys that a user may use on a topic exchange",
        "Setting topic permissions on \"{exchange}\" for user \"{username}\" in vhost \"{vhost}\" ..."],
        |call| call.put("topic-permissions/{vhost}/{username}", fields(call, ["exchange", "write", "read"]))),
    verb(CTL, Cluster, ["clear_topic_permissions <username> [exchange]", "Lift those limits, on one exchange or all",
        "Clearing topic permissions for user \"{username}\" in vhost \"{vhost}\" ..."],
        |call| match call.optional("exchange") {
            Some(_) => call.clear("topic-permissions/{vhost}/{username}/{exchange}"),
            None => call.clear("topic-permissions/{vhost}/{username}"),
        }),
    verb(LOOKS, Cluster, ["list_topic_permissions", "Show a vhost's topic permissions",
        "Listing topic permissions for vhost \"{vhost}\" ..."],
        |call| list(call, "vhosts/{vhost}/topic-permissions", "user exchange write read")),
    verb(LOOKS, Cluster, ["list_user_topic_permissions <username>", "Show a user's topic permissions",
        "Listing topic permissions for user \"{username}\" ..."],
        |call| list(call, "users/{username}/topic-permissions", "vhost exchange write read")),
];

const ACCESS: [&str; 3] = ["configure", "write", "read"];

fn fields(call: &Call, names: [&str; 3]) -> Value {
    names.into_iter().map(|name| (name, call.word(name))).collect()
}

fn set_globally(call: &Call) -> Result<Answer> {
    for vhost in call.list("vhosts?disable_stats=true")? {
        call.put(&format!("permissions/{}/{{username}}", escaped(&text(&vhost["name"]))), fields(call, ACCESS))?;
    }
    Ok(Answer::Done)
}
