//! How a node with an empty data directory finds its cluster.
//!
//! It asks every listed node. If one has a cluster, that is the cluster. Only if all of them answer, and none has
//! one, do they found it, and each then works out the same founding. So no order of starts can make two clusters.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use leveret_broker::metadata::{ClusterChange, Command, Profile};
use leveret_engine::peer::{Address, Hello, Wire};
use leveret_engine::{seam, to_cbor};
use serde::{Deserialize, Serialize};

use crate::Seed;
use crate::discovering::Sightings;
use crate::mesh::{self, Message, Question, Report};
use crate::node::NodeError;
use crate::shard::Shard;

const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Nodes that are started together find each other in less, and need say nothing.
const QUIET: Duration = Duration::from_secs(1);
const UNEXPECTED: &str = "it gave an unexpected answer";

/// What a data directory has promised itself to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Founding {
    pub cluster: u64,
    /// The metadata's first members.
    pub founders: Vec<Profile>,
    /// The members that were up: whom to dial until the metadata has arrived.
    pub contacts: Vec<Profile>,
}

impl Founding {
    pub fn by(mut founders: Vec<Profile>) -> Self {
        founders.sort_by(|one, other| one.name.cmp(&other.name));
        let cluster = founders.iter().fold(0, |cluster, founder| cluster ^ founder.id);
        Self { cluster, contacts: founders.clone(), founders }
    }

    pub fn encode(&self) -> Bytes {
        to_cbor(self).into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, NodeError> {
        ciborium::from_reader(bytes)
            .map_err(|cause| NodeError::Refused(format!("the node's identity is unreadable: {cause}")))
    }
}

fn listed_names(shard: &Shard) -> Vec<String> {
    let mut names: Vec<String> = shard.node.settings.cluster.seeds.iter().map(|seed| seed.name.clone()).collect();
    names.sort_unstable();
    names
}

pub async fn find_cluster(shard: &Rc<Shard>) -> Founding {
    let (began, mut last_obstacle, mut sightings) = (seam::now(), String::new(), Sightings::default());
    loop {
        let attempt = match &shard.node.settings.cluster.discovery {
            Some(settings) => sightings.try_to_form(shard, settings).await,
            None => try_to_form(shard).await,
        };
        let obstacle = match attempt {
            Ok(founding) => return founding,
            Err(obstacle) => obstacle,
        };
        let waited = seam::now() - began;
        if waited >= QUIET && std::mem::replace(&mut last_obstacle, obstacle) != last_obstacle {
            tracing::warn!("waiting to form or join the cluster: {last_obstacle}");
        }
        seam::sleep((waited / 20).clamp(PAUSE, LONGEST_PAUSE)).await;
    }
}

pub enum Stranger {
    /// It has a cluster, and this node is in it.
    Welcoming(Founding),
    /// With the names of the nodes that it would found one with.
    Unaffiliated {
        profile: Profile,
        list: Vec<String>,
    },
    ThisNode,
    Obstacle(String),
}

/// Joins its cluster, if it has one.
pub async fn approach(shard: &Shard, address: &Address) -> Stranger {
    let own = shard.node.profile();
    let report = match ask_stranger(shard, address, Question::Enquire).await {
        Report::Member(founding) if founding.founders.iter().all(|founder| founder.id != own.id) => {
            ask_stranger(shard, address, Question::Join(own.clone())).await
        }
        report => report,
    };
    match report {
        Report::Member(founding) => Stranger::Welcoming(founding),
        Report::Unaffiliated { profile, seeds } => Stranger::Unaffiliated { profile, list: seeds },
        Report::Refused(reason) if reason == mesh::refusal_of_itself(&own.name) => Stranger::ThisNode,
        Report::Refused(reason) => Stranger::Obstacle(reason),
        Report::Done | Report::Replicas(_) | Report::Findings(_) => Stranger::Obstacle(UNEXPECTED.to_owned()),
    }
}

async fn try_to_form(shard: &Rc<Shard>) -> Result<Founding, String> {
    let (settings, own) = (&shard.node.settings.cluster, shard.node.profile());
    let others: Vec<&Seed> = settings.seeds.iter().filter(|seed| seed.name != settings.node_name).collect();
    let strangers = join_all(others.iter().map(|seed| approach(shard, &seed.address))).await;
    let (mut founders, mut obstacles) = (vec![own.clone()], Vec::new());
    for (seed, stranger) in others.into_iter().zip(strangers) {
        let obstacle = match stranger {
            Stranger::Welcoming(founding) => return Ok(founding),
            Stranger::Unaffiliated { .. } if settings.must_join => "it has no cluster yet".to_owned(),
            Stranger::Unaffiliated { profile, .. } if *profile.name != seed.name => {
                format!("the node at {} is called {:?}", seed.address, profile.name)
            }
            Stranger::Unaffiliated { list, .. } if list != listed_names(shard) => {
                format!("it lists the nodes {list:?}, and the list must be the same on all nodes")
            }
            Stranger::Unaffiliated { profile, .. } => {
                founders.push(profile);
                continue;
            }
            Stranger::ThisNode => mesh::refusal_of_itself(&own.name),
            Stranger::Obstacle(reason) => reason,
        };
        obstacles.push(format!("node {}: {obstacle}", seed.name));
    }
    if obstacles.is_empty() { Ok(Founding::by(founders)) } else { Err(obstacles.join("; ")) }
}

/// Asks as an outsider, on a connection of its own.
pub async fn ask_stranger(shard: &Shard, address: &Address, question: Question) -> Report {
    let socket = match mesh::connect(shard, address, &Hello { cluster: None, ..shard.hello() }).await {
        Ok((socket, _)) => socket,
        Err(error) => return Report::Refused(error.to_string()),
    };
    let (wire, mut heard) = (Wire::new(), None);
    wire.send(&Message::Ask { id: 0, question });
    let on_message = |message| {
        if let Message::Tell { report, .. } = message {
            heard = Some(report);
            wire.close();
        }
    };
    let error = wire.run(socket, on_message, || {}).await;
    heard.unwrap_or_else(|| Report::Refused(error.to_string()))
}

pub fn introduce(shard: &Shard) -> Report {
    let Some(founding) = shard.node.founding.get() else {
        let settings = &shard.node.settings.cluster;
        let has_list = !settings.must_join && settings.discovery.is_none();
        let seeds = if has_list { listed_names(shard) } else { shard.founders_in_sight.borrow().clone() };
        return Report::Unaffiliated { profile: shard.node.profile(), seeds };
    };
    let contacts = shard
        .view()
        .peers
        .iter()
        .filter(|peer| shard.can_reach(peer.id))
        .cloned()
        .chain([shard.node.profile()])
        .collect();
    Report::Member(Founding { contacts, ..founding.clone() })
}

pub async fn sponsor(shard: &Rc<Shard>, profile: Profile) -> Report {
    let namesake = shard.view().metadata.roster().named(&profile.name).map(|member| member.profile.id);
    if namesake.is_some_and(|namesake| namesake != profile.id && shard.can_reach(namesake)) {
        return Report::Refused(format!("a running member of the cluster is already called `{}`", profile.name));
    }
    if !shard.view().metadata.is_founded() {
        return Report::Refused("its cluster is still being founded".to_owned());
    }
    match shard.commit(Default::default(), Command::Cluster(ClusterChange::Admit { profile, namesake })).await {
        Ok(()) => introduce(shard),
        Err(refusal) => Report::Refused(refusal.reason),
    }
}
