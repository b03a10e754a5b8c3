//! A broker's definitions, in RabbitMQ's format. They stay JSON, so that fields unknown here carry over too.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use serde_json::{Value as Json, json};

use crate::PREFIX;
use crate::broker::Broker;

/// Each may depend on those before it.
pub const SECTIONS: [&str; 10] = [
    "users",
    "vhosts",
    "permissions",
    "topic_permissions",
    "global_parameters",
    "parameters",
    "policies",
    "exchanges",
    "queues",
    "bindings",
];
/// They belong to the cluster that has them. Federation tells clusters apart by their names.
const OWN_GLOBAL_PARAMETERS: [&str; 4] =
    ["cluster_name", "cluster_tags", "imported_definition_hash", "internal_cluster_id"];
pub const QUEUE_TYPE: &str = "x-queue-type";

/// A vhost, and a name in it.
pub type Place = (String, String);

pub fn text<'a>(json: &'a Json, key: &str) -> &'a str {
    json[key].as_str().unwrap_or_default()
}

pub fn list<'a>(json: &'a Json, key: &str) -> &'a [Json] {
    json[key].as_array().map_or(&[], Vec::as_slice)
}

pub fn place(entry: &Json) -> Place {
    (text(entry, "vhost").to_owned(), text(entry, "name").to_owned())
}

pub fn queue_kind(queue: &Json) -> &str {
    queue["arguments"][QUEUE_TYPE].as_str().filter(|kind| *kind != "undefined").unwrap_or("classic")
}

/// As `'orders' in vhost '/'`.
pub fn named(entry: &Json) -> String {
    let name = match entry["destination"].as_str() {
        Some(destination) => format!("'{}' to '{destination}'", text(entry, "source")),
        None => format!("'{}'", entry["name"].as_str().unwrap_or(text(entry, "user"))),
    };
    let name = entry["component"].as_str().map(|component| format!("{component} {name}")).unwrap_or(name);
    entry["vhost"].as_str().map(|vhost| format!("{name} in vhost '{vhost}'")).unwrap_or(name)
}

#[derive(Clone, Default)]
pub struct Definitions(BTreeMap<&'static str, Vec<Json>>);

impl Definitions {
    pub fn export(broker: &Broker) -> anyhow::Result<Self> {
        let mut all = broker.api.get("definitions")?;
        ensure!(all["vhosts"].is_array(), "{} exports no vhosts; is this its management address?", broker.side.name());
        let mut this = Self::default();
        for section in SECTIONS {
            let entries: Vec<Json> = serde_json::from_value(all[section].take()).unwrap_or_default();
            this.0.insert(section, entries.into_iter().filter(Json::is_object).collect());
        }
        Ok(this)
    }

    /// Older releases leave them out of an export.
    pub fn add_vhost_descriptions(&mut self, broker: &Broker) -> anyhow::Result<()> {
        if self.of("vhosts").iter().any(|vhost| vhost["metadata"].is_null()) {
            let listed = broker.api.list("vhosts")?;
            for vhost in self.of_mut("vhosts") {
                if let Some(known) = listed.iter().find(|it| it["name"] == vhost["name"] && it["metadata"].is_object())
                {
                    vhost["metadata"] = known["metadata"].clone();
                }
            }
        }
        Ok(())
    }

    pub fn of(&self, section: &str) -> &[Json] {
        self.0.get(section).map_or(&[], Vec::as_slice)
    }

    pub fn of_mut(&mut self, section: &'static str) -> &mut Vec<Json> {
        self.0.entry(section).or_default()
    }

    pub fn by_place(&self, section: &str) -> BTreeMap<Place, &Json> {
        self.of(section).iter().map(|entry| (place(entry), entry)).collect()
    }

    pub fn vhosts(&self) -> Vec<String> {
        let names: BTreeSet<_> = self.of("vhosts").iter().map(|vhost| text(vhost, "name").to_owned()).collect();
        names.into_iter().collect()
    }

    pub fn has_user(&self, name: &str) -> bool {
        self.of("users").iter().any(|user| user["name"] == name)
    }

    pub fn permissions(&self, vhost: &str, user: &str) -> Option<&Json> {
        self.of("permissions").iter().find(|it| it["vhost"] == vhost && it["user"] == user)
    }

    /// Drops what belongs to the broker itself, or to a migration.
    pub fn keep_what_is_copied(&mut self) {
        let is_ours = |entry: &Json| ["name", "source"].iter().any(|key| text(entry, key).starts_with(PREFIX));
        for section in ["global_parameters", "parameters", "policies", "exchanges", "bindings"] {
            self.of_mut(section).retain(|entry| !is_ours(entry));
        }
        self.of_mut("global_parameters").retain(|it| !OWN_GLOBAL_PARAMETERS.contains(&text(it, "name")));
        self.of_mut("exchanges").retain(|it| !text(it, "name").starts_with("amq."));
    }

    /// With the users who have permissions there, and no global parameters.
    pub fn keep_vhosts(&mut self, chosen: &[String]) {
        let is_chosen = |name: &str| chosen.iter().any(|it| it == name);
        self.0.values_mut().for_each(|entries| entries.retain(|it| it["vhost"].as_str().is_none_or(is_chosen)));
        self.of_mut("vhosts").retain(|it| is_chosen(text(it, "name")));
        self.of_mut("global_parameters").clear();
        let grants = self.of("permissions").iter().chain(self.of("topic_permissions"));
        let users: BTreeSet<String> = grants.map(|it| text(it, "user").to_owned()).collect();
        self.of_mut("users").retain(|it| users.contains(text(it, "name")));
    }

    pub fn to_json(&self) -> Json {
        json!(self.0)
    }
}
