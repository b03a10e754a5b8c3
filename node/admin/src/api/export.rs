//! Definitions as RabbitMQ exports them: of the cluster, or of one vhost without its name.

use axum::http::{HeaderValue, header};
use leveret_broker::metadata::{Author, Destination, Limit, Metadata, QueueDefinition, Vhost};
use serde_json::{Value as Json, json};

use super::{bindings, exchanges, limits, parameters, permissions, policies, queues, users, vhosts};
use crate::RABBITMQ_VERSION;
use crate::call::Call;
use crate::fields::object;
use crate::reply::{self, Answer};

/// The broker's own and connections' own are left out.
fn is_exported(queue: &QueueDefinition) -> bool {
    queue.owner.is_none() && !queue.name.starts_with("amq.")
}

fn topology(metadata: &Metadata, vhost: &Vhost) -> [(&'static str, Vec<Json>); 5] {
    let queues = vhost.queues().filter(|queue| is_exported(queue)).map(|queue| {
        let (name, arguments) = (&queue.name, queues::arguments_of(queue));
        json!({ "name": name, "vhost": vhost.name, "durable": queue.durable, "auto_delete": queue.auto_delete, "arguments": arguments })
    });
    let exchanges = vhost.exchanges().map(|it| &it.definition).filter(|exchange| !exchange.name.starts_with("amq."));
    let bindings = vhost.bindings().filter(|binding| match &binding.destination {
        Destination::Queue(name) => vhost.queue(name).is_ok_and(|queue| is_exported(queue)),
        Destination::Exchange(_) => true,
    });
    [
        ("parameters", parameters::to_json(metadata, vhost)),
        (
            "policies",
            vhost.policies(Author::User).iter().map(|policy| policies::to_json(&vhost.name, policy)).collect(),
        ),
        ("queues", queues.collect()),
        ("exchanges", exchanges.map(|it| object(|fields| exchanges::show_definition(vhost, it, fields))).collect()),
        ("bindings", bindings.map(|it| object(|fields| bindings::show_definition(vhost, it, fields))).collect()),
    ]
}

fn of_cluster(metadata: &Metadata, name: &str) -> Json {
    let in_vhosts = |to_json: &dyn Fn(&Vhost) -> Vec<Json>| metadata.vhosts().flat_map(to_json).collect::<Vec<_>>();
    let vhost = |it: &Vhost| {
        let (description, tags) = (&it.profile.description, &it.profile.tags);
        vec![
            json!({ "name": it.name, "description": description, "tags": tags, "metadata": vhosts::profile_to_json(it) }),
        ]
    };
    let mut json = json!({
        "rabbitmq_definition_format": "cluster", "original_cluster_name": name,
        "users": metadata.users().map(|user| users::to_json(metadata, user)).collect::<Vec<_>>(),
        "vhosts": in_vhosts(&vhost),
        "permissions": in_vhosts(&|vhost| permissions::to_json(vhost, None)),
        "topic_permissions": in_vhosts(&|vhost| permissions::topics_to_json(vhost, None)),
        "global_parameters": parameters::globals_to_json(metadata),
        "parameters": [], "policies": [], "queues": [], "exchanges": [], "bindings": [],
    });
    for (section, mut entries) in metadata.vhosts().flat_map(|vhost| topology(metadata, vhost)) {
        json[section].as_array_mut().into_iter().for_each(|all| all.append(&mut entries));
    }
    json
}

fn of_vhost(metadata: &Metadata, vhost: &Vhost) -> Json {
    let mut json = json!({
        "rabbitmq_definition_format": "single_virtual_host", "original_vhost_name": vhost.name,
        "metadata": vhosts::profile_to_json(vhost), "description": vhost.profile.description,
        "limits": limits::to_json(metadata, Limit::OF_VHOSTS, &vhost.name),
    });
    for (section, mut entries) in topology(metadata, vhost) {
        entries.iter_mut().filter_map(Json::as_object_mut).for_each(|entry| _ = entry.remove("vhost"));
        json[section] = entries.into();
    }
    json
}

pub async fn get(call: &Call) -> Answer {
    let mut json = match call.optional("vhost") {
        Some(_) => of_vhost(&call.metadata, call.vhost()?),
        None => of_cluster(&call.metadata, call.cluster_name()),
    };
    (json["rabbit_version"], json["rabbitmq_version"]) = (RABBITMQ_VERSION.into(), RABBITMQ_VERSION.into());
    (json["product_name"], json["product_version"]) = ("Leveret".into(), env!("CARGO_PKG_VERSION").into());
    let mut response = reply::ok(&json)?;
    let plain = |name: &str| name.replace(|it: char| !it.is_ascii_alphanumeric() && !".-@".contains(it), "_");
    let attachment = call.asked("download").map(|name| format!("attachment; filename=\"{}\"", plain(name)));
    let attachment = attachment.and_then(|value| HeaderValue::try_from(value).ok());
    response.headers_mut().extend(attachment.map(|value| (header::CONTENT_DISPOSITION, value)));
    Ok(response)
}
