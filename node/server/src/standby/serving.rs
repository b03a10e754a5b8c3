//! The primary's end of a connection. It keeps nothing back for the standby, which says each time what it has.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use leveret_broker::Name;
use leveret_broker::metadata::{Metadata, Mirror, Role, SiteChange, covers};
use leveret_broker::queue::Position;
use leveret_engine::seam::{self, Instant};

use super::Follower;
use super::line::{Ending, Introduction, Late, Line, Message, Pulse, out_of_turn};
use super::pacing::{Allowance, Task};
use super::slot::{Dock, Slot, WINDOW_BYTES};
use crate::inspection::{self, Inquiry};
use crate::packing::pack_cbor;
use crate::shard::Shard;

const WATCH_INTERVAL: Duration = Duration::from_millis(200);
/// Comparing definitions looks at all of a vhost that has changed, so it may take only this fraction of the time.
const RESTS_PER_COMPARISON: u32 = 30;

struct Session {
    dock: Rc<Dock>,
    line: Line,
    id: u64,
    heir: u64,
    vhosts: Vec<Name>,
    uncopied_vhosts: Vec<Name>,
    /// The definitions as the standby has been sent them.
    mirror: Mirror,
    /// The version of the view that they were last compared with, and its metadata.
    compared: Option<(u64, Metadata)>,
    definitions_as_of: Instant,
    next_comparison: Instant,
    slots: BTreeMap<u64, (Rc<Slot>, Task)>,
    last_slot: u64,
}

pub async fn run(shard: &Rc<Shard>, line: Line, theirs: Introduction, own: Introduction) {
    // A standby dials all of the primary's nodes, and stays with one.
    let Ok(Message::Begin { vhosts }) = line.next().await else { return };
    let (window, openings) = (Allowance::new(WINDOW_BYTES), Allowance::for_openings());
    let (wire, quiet_for, sent_bytes) = (line.wire.clone(), Cell::default(), Cell::default());
    let mut session = Session {
        dock: Rc::new(Dock { shard: shard.clone(), wire, window, openings, quiet_for, sent_bytes }),
        line,
        id: shard.mesh.next_serial(),
        heir: theirs.cluster,
        vhosts,
        uncopied_vhosts: Vec::new(),
        mirror: Mirror::default(),
        compared: None,
        definitions_as_of: seam::now(),
        next_comparison: seam::now(),
        slots: BTreeMap::new(),
        last_slot: 0,
    };
    tracing::info!("standby {} follows this site", session.line.peer);
    let Err(reason) = session.serve(own.lineage).await;
    shard.sites.followers.borrow_mut().remove(&session.id);
    tracing::warn!("standby {} no longer follows: {reason}", session.line.peer);
}

impl Session {
    async fn serve(&mut self, lineage: u64) -> Result<std::convert::Infallible, String> {
        let shard = self.dock.shard.clone();
        // It also makes sure that this node's view is no older than what another node has sent before.
        shard.change_site(SiteChange::Followed { lineage }).await.map_err(|refusal| refusal.reason)?;
        loop {
            let message = self.line.next_by(seam::now() + WATCH_INTERVAL).await?;
            if !matches!(shard.view().metadata.site().role, Role::Primary | Role::Sealed { .. }) {
                return Err("this site is no longer the primary".to_owned());
            }
            match message {
                Some(Message::Stored { slot }) => self.slots.get(&slot).into_iter().for_each(|(slot, _)| slot.stored()),
                Some(Message::Unfollow { slot }) => _ = self.slots.remove(&slot),
                Some(Message::Follow { slot, vhost, name, position }) => self.follow(slot, &vhost, &name, position),
                _ if !shard.can_speak_for_site() => return Err("this node is cut off, or is stopping".to_owned()),
                Some(Message::Ping { time_ms, handover }) => {
                    self.hand_over(handover).await?;
                    self.send_definitions()?;
                    self.send_pulse(time_ms);
                }
                None => {}
                Some(_) => return out_of_turn(),
            }
        }
    }

    fn follow(&mut self, number: u64, vhost: &str, name: &str, position: Position) {
        let view = self.dock.shard.view();
        self.last_slot = number;
        match view.metadata.vhost(vhost).and_then(|vhost| vhost.queue(name).ok()).filter(|it| it.outlives_restart()) {
            Some(queue) => {
                let slot = Slot::new(&self.dock.shard, number, queue.id);
                self.slots.insert(number, (slot.clone(), Task::spawn(slot.run(self.dock.clone(), position))));
            }
            None => self.line.send(Message::Ended { slot: number, ending: Ending::Deleted }),
        }
    }

    /// Stops serving while the standby asks for the lead, and finds out when no client can be told anything more.
    async fn hand_over(&mut self, handover: u64) -> Result<(), String> {
        let (shard, heir, is_asked) = (&self.dock.shard, self.heir, handover % 2 == 1);
        let role = || shard.view().metadata.site().role;
        let is_due = match role() {
            Role::Sealed { heir: same, handover: earlier } => same == heir && earlier < handover,
            _ => is_asked,
        };
        if is_due {
            shard.change_site(SiteChange::Yield { heir, handover }).await.map_err(|refusal| refusal.reason)?;
        }
        if role() != (Role::Sealed { heir, handover }) {
            self.dock.quiet_for.set(None);
        } else if self.dock.quiet_for.get() != Some(handover) {
            let nodes = inspection::of_cluster(shard.clone(), Inquiry { site: true, ..Inquiry::default() }).await;
            let is_quiet = nodes.len() > shard.mesh.nodes_up().len() && nodes.iter().all(|it| it.site.writers == 0);
            self.dock.quiet_for.set(is_quiet.then_some(handover));
        }
        Ok(())
    }

    fn send_definitions(&mut self) -> Result<(), String> {
        let (view, began) = (self.dock.shard.view(), seam::now());
        if self.compared.as_ref().is_none_or(|(version, _)| *version != view.version) {
            if began < self.next_comparison && self.dock.quiet_for.get().is_none() {
                return Ok(());
            }
            let earlier = self.compared.replace((view.version, view.metadata.clone())).map(|(_, metadata)| metadata);
            let provisions =
                self.mirror.follow(&view.metadata, earlier.as_ref(), &self.vhosts).map_err(|it| it.reason)?;
            if earlier.is_none() || !provisions.is_empty() {
                self.line.send(Message::Definitions(pack_cbor(&provisions)));
            }
            let names = view.metadata.vhosts().map(|vhost| &vhost.name);
            let uncopied: Vec<Name> = names.filter(|name| !covers(&self.vhosts, name)).cloned().collect();
            if uncopied != self.uncopied_vhosts {
                self.line.send(Message::UncopiedVhosts(uncopied.clone()));
                self.uncopied_vhosts = uncopied;
            }
            self.next_comparison = seam::now() + (seam::now() - began) * RESTS_PER_COMPARISON;
        }
        self.definitions_as_of = began;
        Ok(())
    }

    fn send_pulse(&mut self, time_ms: u64) {
        let (shard, quiet_for) = (&self.dock.shard, self.dock.quiet_for.get());
        self.slots.retain(|_, (slot, _)| !slot.has_ended.get());
        let (leaderless, slots) = (shard.proxies.leaderless(), || self.slots.values().map(|(slot, _)| slot));
        slots().filter(|slot| leaderless.contains(&slot.queue)).for_each(|slot| slot.lose_leader());
        let late: Vec<Late> = slots().filter_map(|slot| slot.lateness(quiet_for)).collect();
        let definitions_age_ms = (seam::now() - self.definitions_as_of).as_millis() as u64;
        let follower = Follower {
            standby: self.line.peer.clone(),
            lag_seconds: late.iter().filter_map(|it| it.age_ms).fold(definitions_age_ms, u64::max) as f64 / 1000.0,
            lag_messages: late.iter().map(|it| it.messages).sum(),
            sent_bytes: self.dock.sent_bytes.get(),
        };
        shard.sites.followers.borrow_mut().insert(self.id, follower);
        let last_slot = self.last_slot;
        self.line.send(Message::Pulse(Pulse { time_ms, definitions_age_ms, last_slot, late, is_last_for: quiet_for }));
    }
}
