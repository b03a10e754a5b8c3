//! Custom resource definitions, from the types that read the specs.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use crate::kubernetes::{GROUP, Kind, VERSION};

/// An object that is passed on as it is, for the API server or the broker to judge.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Table(pub Map<String, Json>);

impl Table {
    /// Without the fields that are null.
    pub fn of(fields: Json) -> Self {
        let mut table: Self = serde_json::from_value(fields).unwrap_or_default();
        table.0.retain(|_, value| !value.is_null());
        table
    }
}

impl JsonSchema for Table {
    fn schema_name() -> Cow<'static, str> {
        "Table".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
    }
}

/// Such as `10Gi`, or a number.
#[derive(Clone, Serialize, Deserialize)]
pub struct Quantity(pub Json);

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-int-or-string": true })
    }
}

/// The API server drops a null from a field that is not nullable, and defaults are left to the operator.
fn make_structural(schema: &mut Schema) {
    for keyword in ["$schema", "title", "nullable", "default", "format"] {
        schema.remove(keyword);
    }
    if let Some(Json::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some([only, _]) = schema.get("anyOf").and_then(Json::as_array).map(Vec::as_slice) {
        let fields = only.as_object().cloned().unwrap_or_default();
        schema.remove("anyOf");
        schema.ensure_object().extend(fields);
    }
}

pub fn of<T: JsonSchema>() -> Json {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    settings.with_transform(RecursiveTransform(make_structural)).into_generator().into_root_schema_for::<T>().into()
}

/// `conditions` become columns of `kubectl get`, and so does the reason of the last.
pub fn definition(kind: Kind, spec: Json, status: Json, conditions: &[&str]) -> Json {
    let column = |name: &str, condition: &str, field: &str| {
        let path = format!(".status.conditions[?(@.type=='{condition}')].{field}");
        json!({ "name": name, "type": "string", "jsonPath": path })
    };
    let mut columns: Vec<Json> = conditions.iter().map(|name| column(name, name, "status")).collect();
    columns.extend(conditions.last().map(|name| column("Reason", name, "reason")));
    columns.push(json!({ "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" }));
    let mut subresources = json!({ "status": {} });
    if spec["properties"].get("replicas").is_some() {
        subresources["scale"] =
            json!({ "specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas" });
    }
    let required = Vec::from_iter(spec.get("required").map(|_| "spec"));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{}.{GROUP}", kind.plural) },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": { "kind": kind.name, "plural": kind.plural, "categories": ["leveret"] },
            "versions": [{
                "name": VERSION, "served": true, "storage": true,
                "subresources": subresources, "additionalPrinterColumns": columns,
                "schema": { "openAPIV3Schema": {
                    "type": "object", "required": required, "properties": { "spec": spec, "status": status },
                } },
            }],
        },
    })
}
