//! Laying a user's `override` over an object, much as a strategic merge patch would.

use serde_json::{Value as Json, json};

use crate::schema::Table;
use crate::trouble::{Attempt, Reason};

/// The fields by which the items of a list are matched. Other lists are replaced.
fn identifying_fields(list: &str) -> &'static [&'static str] {
    match list {
        "containers" | "initContainers" | "env" | "imagePullSecrets" | "volumes" => &["name"],
        "volumeMounts" => &["mountPath"],
        "ports" => &["containerPort", "port"],
        "topologySpreadConstraints" => &["topologyKey"],
        _ => &[],
    }
}

fn merge_list(name: &str, items: &mut Vec<Json>, changes: &[Json]) {
    let identifying = identifying_fields(name);
    for change in changes {
        match items.iter_mut().find(|item| identifying.iter().all(|field| item[field] == change[field])) {
            // Each has one source, and a merger might have two.
            Some(item) if ["env", "volumes"].contains(&name) => *item = change.clone(),
            Some(item) => merge(item, change),
            None => items.push(change.clone()),
        }
    }
}

pub fn merge(base: &mut Json, change: &Json) {
    let (Json::Object(fields), Json::Object(changes)) = (&mut *base, change) else { return *base = change.clone() };
    for (key, change) in changes {
        match (fields.entry(key).or_insert(Json::Null), change) {
            (Json::Array(items), Json::Array(changes)) if !identifying_fields(key).is_empty() => {
                merge_list(key, items, changes);
            }
            // As with RabbitMQ's operator, this leaves the choice of a user to the platform.
            (field, _) if key == "securityContext" && *change == json!({}) => *field = json!({}),
            (Json::Object(probe), Json::Object(changes)) if key.ends_with("Probe") || key == "preStop" => {
                let is_action = |key: &String| ["exec", "grpc", "httpGet", "sleep", "tcpSocket"].contains(&&**key);
                if changes.keys().any(is_action) {
                    probe.retain(|key, _| !is_action(key));
                }
                probe.extend(changes.clone());
            }
            (field, _) => merge(field, change),
        }
    }
}

fn drop_nulls(value: &mut Json) {
    match value {
        Json::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Json::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// `fixed` points to what the operator relies on.
pub fn apply(object: Json, change: &Table, field: &str, fixed: &[&str]) -> Attempt<Json> {
    let mut changed = object.clone();
    merge(&mut changed, &json!(change));
    let identity = ["/metadata/name", "/metadata/namespace", "/metadata/ownerReferences"];
    if let Some(path) = identity.iter().chain(fixed).find(|path| changed.pointer(path) != object.pointer(path)) {
        let path = path.replace('/', ".").replace("~1", "/");
        return Err(Reason::InvalidSpec.because(format!("`override.{field}{path}` is the operator's to set")));
    }
    drop_nulls(&mut changed);
    Ok(changed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(mut base: Json, change: Json) -> Json {
        merge(&mut base, &change);
        base
    }

    #[test]
    fn containers_merge_by_name_and_other_lists_are_replaced() {
        let base = json!({ "containers": [{ "name": "a", "image": "i", "args": ["x"] }] });
        assert_eq!(merged(base.clone(), json!({ "containers": [] })), base);
        assert_eq!(
            merged(base, json!({ "containers": [{ "name": "b" }, { "name": "a", "args": ["y"] }] })),
            json!({ "containers": [{ "name": "a", "image": "i", "args": ["y"] }, { "name": "b" }] })
        );
    }

    #[test]
    fn a_probe_keeps_one_action() {
        let base = json!({ "readinessProbe": { "httpGet": {}, "periodSeconds": 2 } });
        let changed = merged(base, json!({ "readinessProbe": { "tcpSocket": { "port": 1 } } }));
        assert_eq!(changed, json!({ "readinessProbe": { "tcpSocket": { "port": 1 }, "periodSeconds": 2 } }));
    }

    #[test]
    fn what_the_operator_relies_on_cannot_be_changed_in_any_shape() {
        let object = json!({ "metadata": { "name": "a" }, "spec": { "replicas": 3, "containers": [{ "name": "a" }] } });
        let outcome = |change| apply(object.clone(), &Table::of(change), "statefulSet", &["/spec/replicas"]);
        for change in [json!({ "spec": { "replicas": 1 } }), json!({ "spec": 7 }), json!({ "metadata": [] })] {
            assert_eq!(outcome(change).unwrap_err().reason, Reason::InvalidSpec);
        }
        assert!(outcome(json!({ "spec": { "replicas": 3, "containers": [7, [], null] } })).is_ok());
    }
}
