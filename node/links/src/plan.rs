//! Which links the metadata calls for, and the node that runs each.

use std::collections::BTreeMap;
use std::sync::Arc;

use leveret_broker::message::Table;
use leveret_broker::metadata::{Federation, Metadata, Policy, QueueKind, Roster, Vhost};
use leveret_broker::{Name, Pattern};
use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::fields::Fields;
use crate::{Job, Kind, LinkId, SHOVEL, Shovel, UPSTREAM, UPSTREAM_SET, Upstream, Uri};

#[derive(Default)]
pub struct Plan {
    pub links: BTreeMap<LinkId, Job>,
    /// The policies call for more than [`Plan::MAX_LINKS`], and the rest are left out.
    pub is_cut_short: bool,
}

impl Plan {
    pub const MAX_LINKS: usize = 50_000;

    /// Rendezvous hashing: a node that comes or goes moves only its own share. A static shovel needs a node that has it.
    pub fn host_of(link: &LinkId, roster: &Roster) -> Option<u64> {
        let able = roster
            .link_hosts()
            .filter(|it| link.kind != Kind::Static || it.profile.static_shovels.contains(&link.name));
        let digest = if roster.members.len() > 1 { link.digest() } else { 0 };
        able.map(|member| member.profile.id).max_by_key(|node| xxh3_64_with_seed(&node.to_le_bytes(), digest))
    }

    /// Two upstreams that lead to one exchange, as while one is being renamed, have one queue there.
    pub fn uses_queue_of(&self, link: &LinkId, job: &Job) -> bool {
        let Job::Federate(own) = job else { return false };
        let first = LinkId { upstream: Name::default(), name_upstream: Name::default(), ..link.clone() };
        let is_sibling = |id: &LinkId| (id.kind, &id.vhost, &id.name) == (link.kind, &link.vhost, &link.name);
        let is_shared = |uri: &Uri| {
            own.uris.iter().any(|it| (&it.address, it.vhost_for(link)) == (&uri.address, uri.vhost_for(link)))
        };
        self.links.range(first..).take_while(|(id, _)| is_sibling(id)).any(|(id, job)| {
            id.name_upstream == link.name_upstream && matches!(job, Job::Federate(it) if it.uris.iter().any(is_shared))
        })
    }

    fn add(&mut self, link: LinkId, job: &Job) {
        self.is_cut_short |= self.links.len() >= Self::MAX_LINKS;
        if !self.is_cut_short {
            self.links.insert(link, job.clone());
        }
    }
}

/// By the upstream's name.
type Upstreams = Vec<(Name, Job)>;

/// A vhost's parameters, read once.
#[derive(Default)]
struct Catalogue {
    read_from: Vhost,
    shovels: Vec<(Name, Job)>,
    upstreams: BTreeMap<Name, Job>,
    sets: BTreeMap<Name, Upstreams>,
}

impl Catalogue {
    fn read(vhost: &Vhost, is_predeclared: bool) -> Self {
        let json = |text: &str| serde_json::from_str::<Json>(text).unwrap_or_default();
        let federate = |value: &str, overrides: &Fields| {
            Upstream::with_overrides(&json(value), overrides).map_or_else(Job::Invalid, |it| Job::Federate(it.into()))
        };
        let mut catalogue = Self { read_from: vhost.clone(), ..Self::default() };
        for ((component, name), value) in vhost.parameters() {
            match &**component {
                SHOVEL => {
                    let job = Shovel::parse(&json(value), is_predeclared)
                        .map_or_else(Job::Invalid, |it| Job::Shovel(it.into()));
                    catalogue.shovels.push((name.clone(), job));
                }
                UPSTREAM => _ = catalogue.upstreams.insert(name.clone(), federate(value, &Fields::default())),
                UPSTREAM_SET => {
                    let member = |(name, overrides): (String, Fields)| {
                        let name = Name::from(name);
                        vhost.parameter(UPSTREAM, &name).map(|value| (name, federate(value, &overrides)))
                    };
                    let members = match Upstream::set(&json(value)) {
                        Ok(members) => members.into_iter().filter_map(member).collect(),
                        Err(why) => vec![(name.clone(), Job::Invalid(why))],
                    };
                    catalogue.sets.insert(name.clone(), members);
                }
                _ => {}
            }
        }
        catalogue
    }

    fn upstreams_of(&self, policy: &Policy) -> Upstreams {
        let owned = |(name, job): (&Name, &Job)| (name.clone(), job.clone());
        match policy.federation() {
            None => Vec::new(),
            Some(Federation::Upstream(name)) => self.upstreams.get_key_value(name).map(owned).into_iter().collect(),
            Some(Federation::Set("all")) => self.upstreams.iter().map(owned).collect(),
            Some(Federation::Set(name)) => self.sets.get(name).cloned().unwrap_or_default(),
            Some(Federation::Pattern(text)) => {
                let pattern = Pattern::new(text).ok();
                self.upstreams
                    .iter()
                    .filter(|(name, _)| pattern.as_ref().is_some_and(|it| it.matches(name)))
                    .map(owned)
                    .collect()
            }
        }
    }

    fn federate(&self, vhost: &Vhost, plan: &mut Plan) {
        let exchanges = vhost.exchanges().filter(|exchange| !exchange.definition.internal);
        let exchanges = exchanges.filter_map(|it| Some((Kind::Exchange, &it.definition.name, it.policy.as_ref()?)));
        // Those in which messages wait for another site's link would hand them straight back.
        let queues = vhost.queues().filter(|queue| {
            queue.kind != QueueKind::Stream && Table::stored(&queue.arguments).get("x-internal-purpose").is_none()
        });
        let queues = queues.filter_map(|it| Some((Kind::Queue, &it.name, it.policies[0].as_ref()?)));
        let mut by_policy: BTreeMap<&Name, Upstreams> = BTreeMap::new();
        for (kind, name, policy) in exchanges.chain(queues) {
            for (upstream, job) in by_policy.entry(&policy.name).or_insert_with(|| self.upstreams_of(policy)) {
                let renamed = match &*job {
                    Job::Federate(it) if kind == Kind::Exchange => it.exchange.as_deref(),
                    Job::Federate(it) => it.queue.as_deref(),
                    _ => None,
                };
                let name_upstream = renamed.map_or_else(|| name.clone(), Name::from);
                let (vhost, name, upstream) = (vhost.name.clone(), name.clone(), upstream.clone());
                plan.add(LinkId { kind, vhost, name, upstream, name_upstream }, job);
                if plan.is_cut_short {
                    return;
                }
            }
        }
    }
}

#[derive(Default)]
pub struct Planner {
    catalogues: BTreeMap<Name, Catalogue>,
}

impl Planner {
    pub fn plan(&mut self, metadata: &Metadata, statics: &[(Name, Arc<Shovel>)], is_predeclared: bool) -> Plan {
        let (mut plan, mut known) = (Plan::default(), std::mem::take(&mut self.catalogues));
        statics.iter().for_each(|(name, it)| plan.add(LinkId::shovel(None, name.clone()), &Job::Shovel(it.clone())));
        for vhost in metadata.vhosts().filter(|vhost| vhost.parameters().next().is_some()) {
            let catalogue = known.remove(&vhost.name).filter(|it| it.read_from.has_parameters_of(vhost));
            let catalogue = catalogue.unwrap_or_else(|| Catalogue::read(vhost, is_predeclared));
            for (name, job) in &catalogue.shovels {
                plan.add(LinkId::shovel(Some(vhost.name.clone()), name.clone()), job);
            }
            if !catalogue.upstreams.is_empty() {
                catalogue.federate(vhost, &mut plan);
            }
            self.catalogues.insert(vhost.name.clone(), catalogue);
        }
        plan
    }
}
