//! Dialling the other sites, each address by itself, so that neither a silent one nor a busy one holds up the rest.
//!
//! A site goes on dialling whatever its role. That is how an old primary hears that it has been superseded, and why it
//! can follow in turn without knowing any address.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use leveret_broker::metadata::Role;
use leveret_engine::peer::{Address, Side};
use leveret_engine::seam;

use super::line::{Introduction, Line, Message};
use super::meeting::{Part, introduction, meet};
use super::{following, serving};
use crate::shard::Shard;

const REDIAL_AFTER: Duration = Duration::from_millis(400);
/// Another attempt joins one that has had no answer, so that an old primary is reached while it waits at its start.
const OVERTAKE_AFTER: Duration = Duration::from_millis(800);

type Attempt = Result<(Line, Introduction, Part), String>;

struct Dialler {
    shard: Rc<Shard>,
    is_following: Cell<bool>,
    /// The clusters that are served on connections dialled from here. Several addresses may lead to one.
    served: RefCell<BTreeSet<u64>>,
    /// For each address that has been tried since this site last followed, why it failed, if it did.
    failures: RefCell<BTreeMap<usize, Option<String>>>,
}

pub fn start(shard: &Rc<Shard>) {
    let (is_following, served, failures) = Default::default();
    let dialler = Rc::new(Dialler { shard: shard.clone(), is_following, served, failures });
    for (number, address) in shard.node.settings.standby.primaries.iter().enumerate() {
        seam::spawn(dialler.clone().keep_dialling(number, address.clone()));
    }
}

impl Dialler {
    async fn keep_dialling(self: Rc<Self>, number: usize, address: Address) {
        let shard = &self.shard;
        while !shard.progress.should_stop.get() {
            let is_starting_primary = !shard.progress.is_serving.get() && introduction(shard).role == Role::Primary;
            if !shard.acts_for_cluster() && !is_starting_primary {
                shard.sites.trouble.take();
            } else if !self.is_following.get() {
                let attempt = self.first_attempt_to_end(&address).await;
                self.take_up(number, attempt).await;
            }
            seam::sleep(REDIAL_AFTER).await;
        }
    }

    async fn first_attempt_to_end(&self, address: &Address) -> Attempt {
        let mut attempts = FuturesUnordered::new();
        loop {
            attempts.push(self.dial(address));
            if let Some(attempt) = seam::timeout_at(seam::now() + OVERTAKE_AFTER, attempts.next()).await.flatten() {
                return attempt;
            }
        }
    }

    async fn dial(&self, address: &Address) -> Attempt {
        let socket = async {
            let socket = seam::connect(&address.host, address.port).await?;
            match &self.shard.node.settings.standby.doorway {
                Some(doorway) => doorway.dialled(socket, &address.host).await,
                None => Ok(socket),
            }
        };
        let met = meet(&self.shard, socket, (Side::Dialer, &address.to_string())).await;
        met.map_err(|reason| format!("{address}: {reason}"))
    }

    async fn take_up(&self, number: usize, attempt: Attempt) {
        let shard = &self.shard;
        match attempt {
            _ if self.is_following.get() => {}
            Ok((line, theirs, Part::Follow)) if shard.acts_for_cluster() => {
                self.failures.take();
                self.is_following.set(true);
                following::run(shard, line, theirs).await;
                self.is_following.set(false);
            }
            Ok((line, theirs, Part::Serve)) if shard.acts_for_cluster() && !theirs.dials => {
                let is_new = self.served.borrow_mut().insert(theirs.cluster);
                if is_new {
                    line.send(Message::Offer);
                    serving::run(shard, line, theirs, introduction(shard)).await;
                    self.served.borrow_mut().remove(&theirs.cluster);
                }
            }
            other => self.note(number, other.err()),
        }
    }

    /// A standby complains only once no address is left to try.
    fn note(&self, number: usize, failure: Option<String>) {
        let (shard, mut failures) = (&self.shard, self.failures.borrow_mut());
        if shard.view().metadata.site().role != Role::Standby {
            failures.clear();
            return drop(shard.sites.trouble.take());
        }
        failures.insert(number, failure);
        let reasons: Vec<&str> = failures.values().flatten().map(String::as_str).collect();
        if failures.len() == shard.node.settings.standby.primaries.len() && !reasons.is_empty() {
            shard.sites.complain(format!("cannot follow {}", reasons.join("; nor ")));
        }
    }
}
