//! Handing shovels and federation upstreams over, so that none runs on both sides.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use leveret_links::{SHOVEL, UPSTREAM};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::api::path;
use crate::broker::Broker;
use crate::definitions::{Definitions, named, text};
use crate::record::Record;

const LOOK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LinkName {
    pub component: String,
    pub vhost: String,
    name: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Link {
    pub name: LinkName,
    /// Only between two RabbitMQs, where for a while neither has the definition.
    value: Option<Json>,
}

pub fn is_link(parameter: &Json) -> bool {
    matches!(text(parameter, "component"), SHOVEL | UPSTREAM)
}

impl LinkName {
    pub fn of(parameter: &Json) -> Self {
        let [component, vhost, name] = ["component", "vhost", "name"].map(|key| text(parameter, key).to_owned());
        Self { component, vhost, name }
    }

    fn path(&self) -> String {
        path(["parameters", &self.component, &self.vhost, &self.name])
    }

    fn pause_path(&self) -> String {
        self.path() + "/pause"
    }
}

impl std::fmt::Display for LinkName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&named(&json!(self)))
    }
}

/// Whether each of Leveret's running links is stopped, under the name of its shovel or upstream.
fn states(broker: &Broker) -> anyhow::Result<Vec<(LinkName, bool)>> {
    let mut states = Vec::new();
    for (listing, component, name, state) in
        [("shovels", SHOVEL, "name", "state"), ("federation-links", UPSTREAM, "upstream", "status")]
    {
        for link in broker.api.list(listing)? {
            let name = LinkName::of(&json!({ "component": component, "vhost": link["vhost"], "name": link[name] }));
            states.push((name, link[state] == "stopped"));
        }
    }
    Ok(states)
}

/// Those that an operator has paused. An upstream counts if any of its links does, as RabbitMQ can only start them all.
pub fn paused(source: &Broker, definitions: &Definitions, records: [&Record; 2]) -> anyhow::Result<BTreeSet<LinkName>> {
    let mut paused = BTreeSet::new();
    if source.is_leveret() {
        let states = states(source)?;
        for name in definitions.of("parameters").iter().filter(|it| is_link(it)).map(LinkName::of) {
            let has_paused_link = name.component == UPSTREAM && states.contains(&(name.clone(), true));
            if has_paused_link || source.api.get(&name.pause_path())?["paused"] == true {
                paused.insert(name);
            }
        }
        // An unfinished cut-over, in either direction, has paused these.
        records.iter().flat_map(|record| &record.stopped_links).for_each(|link| _ = paused.remove(&link.name));
    }
    Ok(paused)
}

/// They are recorded first, so that a cut-over that is killed still knows to start them.
pub fn stop(running: &[Json], record: &mut Record, source: &Broker, target: &Broker) -> anyhow::Result<()> {
    let names: Vec<LinkName> = running.iter().map(LinkName::of).collect();
    record.stopped_links.retain(|link| !names.contains(&link.name));
    let needs_value = !source.is_leveret() && !target.is_leveret();
    let links =
        running.iter().map(|it| Link { name: LinkName::of(it), value: needs_value.then(|| it["value"].clone()) });
    record.stopped_links.extend(links);
    record.save(target)?;
    for name in &names {
        let stopped = if source.is_leveret() {
            source.api.put(&name.pause_path(), &json!({}))
        } else {
            source.api.delete(&name.path())
        };
        stopped.with_context(|| format!("cannot stop {name} on the source"))?;
    }
    // A link takes a moment to get its last confirms, and to give back what has none.
    let began = Instant::now();
    while source.is_leveret() && states(source)?.iter().any(|(name, is_stopped)| !is_stopped && names.contains(name)) {
        ensure!(began.elapsed() < source.patience, "the source's links have not stopped");
        std::thread::sleep(LOOK_INTERVAL);
    }
    Ok(())
}

/// For a cut-over the other way that was given up, once this one has taken its links over.
pub fn forget(taken: &[Json], reverse_record: &mut Record, source: &Broker) -> anyhow::Result<()> {
    reverse_record.stopped_links.retain(|link| taken.iter().all(|it| LinkName::of(it) != link.name));
    reverse_record.save(source)
}

/// Returns why some have not started. Those stay in the record.
pub fn start(record: &mut Record, definitions: &Definitions, target: &Broker) -> anyhow::Result<Vec<String>> {
    let (vhosts, mut failures) = (definitions.vhosts(), Vec::new());
    let start = |Link { name, value }: &Link| {
        if target.is_leveret() {
            return target.api.delete(&name.pause_path());
        }
        let defined = definitions.of("parameters").iter().find(|it| LinkName::of(it) == *name).map(|it| &it["value"]);
        // With neither, it has been deleted on the source since it was paused.
        defined.or(value.as_ref()).map_or(Ok(()), |value| target.api.put(&name.path(), &json!({ "value": value })))
    };
    record.stopped_links.retain(|link| {
        let mut fail = |error| failures.push(format!("cannot start {} on the target: {error:#}", link.name));
        !vhosts.contains(&link.name.vhost) || start(link).map_err(&mut fail).is_err()
    });
    record.save(target).map(|()| failures)
}
