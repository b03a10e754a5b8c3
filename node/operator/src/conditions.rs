//! The conditions in a status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::kubernetes::Fields;
use crate::trouble::Attempt;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    observed_generation: i64,
    last_transition_time: String,
}

impl Condition {
    pub fn new(resource: &Json, r#type: &str, holds: bool, reason: &str, message: &str) -> Self {
        let status = if holds { "True" } else { "False" };
        let earlier = resource["status"]["conditions"].items().iter().find(|it| it["type"] == r#type);
        let now = json!(Time(Timestamp::now()));
        let since = earlier.filter(|it| it["status"] == status).map_or(&now, |it| &it["lastTransitionTime"]);
        if !holds && earlier.is_none_or(|it| it["message"] != message) {
            let (kind, namespace) = (resource["kind"].text(), resource["metadata"]["namespace"].text());
            tracing::info!("{kind} {namespace}/{}: {reason}: {}", resource.name(), message.replace(['\r', '\n'], " "));
        }
        Self {
            r#type: r#type.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            observed_generation: resource["metadata"]["generation"].as_i64().unwrap_or_default(),
            last_transition_time: since.text().to_owned(),
        }
    }

    pub fn of_outcome(resource: &Json, r#type: &str, outcome: &Attempt<()>) -> Self {
        match outcome {
            Ok(()) => Self::new(resource, r#type, true, "Success", ""),
            Err(trouble) => Self::new(resource, r#type, false, &format!("{:?}", trouble.reason), &trouble.message),
        }
    }
}
