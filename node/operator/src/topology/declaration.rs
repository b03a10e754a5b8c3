//! The requests that make, repair and remove one thing in a broker.

use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::users::Credentials;
use crate::admin::{self, Admin};
use crate::kubernetes::Fields;
use crate::schema::Table;
use crate::trouble::{Attempt, Reason};

pub struct Declaration {
    /// The spec's fields that say which thing this is, or that only deleting it could change.
    pub fixed: Table,
    pub method: Method,
    pub path: String,
    pub body: Json,
    /// Says from a `GET` of the path whether the request can be spared.
    pub is_current: Option<fn(found: &Json, body: &Json) -> bool>,
    pub removal: Removal,
    pub limits: Option<Limits>,
    pub credentials: Option<Credentials>,
    /// Then its absence is no drift.
    pub removes_itself: bool,
    /// Kept out of the status, should the broker repeat them.
    pub secrets: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Removal {
    pub path: String,
    /// The path lists bindings, and the one with these fields is meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binding: Option<Table>,
}

pub struct Limits {
    pub path: String,
    pub values: [(&'static str, Option<i64>); 2],
}

pub fn has_all(found: &Json, wanted: &Json) -> bool {
    wanted.as_object().into_iter().flatten().all(|(key, value)| found[key] == *value)
}

impl Declaration {
    pub fn new(fixed: Json, path: String, body: Json) -> Self {
        Self {
            fixed: Table::of(fixed),
            method: Method::PUT,
            removal: Removal { path: path.clone(), binding: None },
            path,
            body,
            is_current: Some(has_all),
            limits: None,
            credentials: None,
            removes_itself: false,
            secrets: Vec::new(),
        }
    }

    pub async fn make(&self, admin: &Admin) -> Attempt<()> {
        if let Some(is_current) = self.is_current
            && let Some(found) = admin.find(&self.path).await?
            && is_current(&found, &self.body)
            && self.credentials.as_ref().is_none_or(|credentials| credentials.are_those_of(&found))
        {
            return Ok(());
        }
        admin.call(self.method.clone(), &self.path, &self.body).await.map(drop).map_err(|trouble| {
            let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
            trouble.reason.because(secrets.fold(trouble.message, |message, secret| message.replace(secret, "(secret)")))
        })
    }
}

impl Limits {
    pub async fn set(&self, admin: &Admin) -> Attempt<()> {
        let found = admin.get(&self.path).await?;
        for (name, value) in self.values.iter().filter(|(name, value)| found[0]["value"][name].as_i64() != *value) {
            let method = if value.is_some() { Method::PUT } else { Method::DELETE };
            admin.call(method, &format!("{}/{name}", self.path), &json!({ "value": value })).await?;
        }
        Ok(())
    }
}

impl Removal {
    pub async fn carry_out(&self, admin: &Admin, if_empty: bool, if_unused: bool) -> Attempt<()> {
        let Some(binding) = &self.binding else {
            let query = format!("?if-empty={if_empty}&if-unused={if_unused}");
            let removal =
                admin.delete(&format!("{}{}", self.path, if if_empty || if_unused { &query } else { "" })).await;
            return removal.map_err(|trouble| match trouble.reason {
                Reason::RefusedByBroker => trouble.reason.because(format!("not deleted: {}", trouble.message)),
                _ => trouble,
            });
        };
        let listed = admin.find(&self.path).await?.unwrap_or_default();
        for found in listed.items().iter().filter(|found| has_all(found, &json!(binding))) {
            admin.delete(&admin::path(&self.path, &[found["properties_key"].text()])?).await?;
        }
        Ok(())
    }
}
