//! How a node with an empty data directory finds its cluster when its list of addresses can change.
//!
//! It asks every address that a lookup has lately given, and joins any cluster that it finds. Otherwise it works out
//! who is there, and tells that to whoever asks. Once enough nodes tell of the same ones, the first by name founds the
//! cluster, and the others find themselves among its founders. Two firsts cannot both see agreement, because a node
//! tells of one list at a time, and its list does not shrink while a founding could still rest on it.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use leveret_broker::metadata::Profile;
use leveret_engine::peer::Address;
use leveret_engine::seam::{self, Instant};

use crate::DiscoverySettings;
use crate::forming::{Founding, Stranger, approach};
use crate::shard::Shard;

/// An address counts for this long after a lookup has last given it: far longer than a round of questions takes.
const MEMORY: Duration = Duration::from_secs(30);
const HINT: &str = "`cluster_formation.target_cluster_size_hint`";

#[derive(Default)]
pub struct Sightings(BTreeMap<Address, Instant>);

impl Sightings {
    pub async fn try_to_form(&mut self, shard: &Rc<Shard>, settings: &DiscoverySettings) -> Result<Founding, String> {
        let (found, now) = ((settings.lookup)(), seam::now());
        self.0.extend(found.iter().flatten().map(|address| (address.clone(), now)));
        self.0.retain(|_, seen_at| now - *seen_at < MEMORY);
        let own = shard.node.profile();
        let strangers = join_all(self.0.keys().map(|address| approach(shard, address))).await;
        let (mut nodes, mut is_listed, mut obstacles) = (BTreeMap::new(), false, Vec::from_iter(found.err()));
        for (address, stranger) in self.0.keys().zip(strangers) {
            match stranger {
                Stranger::Welcoming(founding) => return Ok(founding),
                Stranger::ThisNode => is_listed = true,
                Stranger::Unaffiliated { profile, list } => _ = nodes.insert(profile.id, (profile, list)),
                Stranger::Obstacle(reason) => obstacles.push(format!("{address}: {reason}")),
            }
        }
        let profiles = nodes.values().map(|(profile, _)| profile.clone());
        let mut founders: Vec<Profile> = profiles.chain([own.clone()]).collect();
        founders.sort_by(|one, other| one.name.cmp(&other.name));
        let names: Vec<String> = founders.iter().map(|founder| founder.name.to_string()).collect();
        shard.founders_in_sight.replace(if obstacles.is_empty() { names.clone() } else { Vec::new() });

        let doubter = nodes.values().find(|(_, list)| *list != names).map(|(profile, _)| &profile.name);
        Err(match (settings.size_hint, doubter) {
            _ if !obstacles.is_empty() => obstacles.join("; "),
            _ if !is_listed => format!("this node is not among those that it has found: {names:?}"),
            _ if names.windows(2).any(|pair| pair[0] == pair[1]) => format!("two of {names:?} have the same name"),
            (None, _) => format!("none of {names:?} has a cluster, and none is founded without {HINT}"),
            (Some(hint), _) if names.len() < hint => format!("{HINT} asks for {hint} nodes, and there are {names:?}"),
            (_, Some(doubter)) => format!("node {doubter:?} does not yet see just the nodes {names:?}"),
            _ if founders[0].id != own.id => format!("node {:?} is about to found it", names[0]),
            // The others may by now have forgotten an address that they told of.
            _ if seam::now() - now > MEMORY / 3 => "the others were slow to answer".to_owned(),
            _ => return Ok(Founding::by(founders)),
        })
    }
}
