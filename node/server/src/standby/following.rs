//! The standby's end of a connection: keeping the definitions like the primary's, a copy at work for each queue, and a
//! record of how recent they are.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use leveret_broker::metadata::{
    Change, Mirror, PROVISIONS_PER_ENTRY, Provision, QueueId, Recency, Role, SiteChange, covers,
};
use leveret_broker::{Name, Refusal};
use leveret_engine::seam::{self, Instant};

use super::copy::{Copy, Yard};
use super::line::{Introduction, Line, Message, Pulse, out_of_turn};
use super::pacing::{Allowance, Task};
use super::{Following, set_aside};
use crate::packing::unpack_cbor;
use crate::shard::Shard;

const PING_INTERVAL: Duration = Duration::from_millis(100);
/// For a report after this node has gone.
const RECORD_INTERVAL: Duration = Duration::from_secs(5);
const RECORD_ROUNDING_MS: u64 = 1000;
/// The primary serves again after this long, if the lead could not be taken.
pub const HANDOVER_PATIENCE: Duration = Duration::from_secs(60);

struct Session {
    yard: Rc<Yard>,
    line: Line,
    copier: u64,
    /// The primary's definitions, once they have come.
    mirror: Option<Mirror>,
    has_new_definitions: bool,
    uncopied_vhosts: Vec<Name>,
    copies: BTreeMap<QueueId, (Rc<Copy>, Task)>,
    recency: Recency,
    recorded_at: Option<Instant>,
    wants_lead_since: Option<Instant>,
}

fn reason(refusal: Refusal) -> String {
    refusal.reason
}

pub async fn run(shard: &Rc<Shard>, line: Line, theirs: Introduction) {
    let (wire, openings) = (line.wire.clone(), Allowance::for_openings());
    let (slots, last_slot, spent) = Default::default();
    let mut session = Session {
        yard: Rc::new(Yard { shard: shard.clone(), wire, openings, slots, last_slot, spent }),
        line,
        copier: seam::random().max(1),
        mirror: None,
        has_new_definitions: false,
        uncopied_vhosts: Vec::new(),
        copies: BTreeMap::new(),
        recency: Recency::default(),
        recorded_at: None,
        wants_lead_since: None,
    };
    let Err(why) = session.follow(theirs).await;
    let Session { line, copier, recency, recorded_at, copies, yard, .. } = session;
    let peer = line.peer.clone();
    drop((line, copies, yard.slots.take()));
    if recorded_at.is_some() && shard.can_speak_for_site() {
        // Refused if the site has been promoted, which has made its own report.
        let _ = shard.change_site(SiteChange::Record { copier, recency }).await;
    }
    shard.sites.following.borrow_mut().take_if(|following| following.copier == copier);
    if shard.view().metadata.site().role == Role::Standby {
        shard.sites.complain(format!("no longer following {peer}: {why}"));
    }
}

impl Session {
    async fn follow(&mut self, theirs: Introduction) -> Result<std::convert::Infallible, String> {
        let (shard, Introduction { lineage, generation, .. }) = (self.yard.shard.clone(), theirs);
        shard.change_site(SiteChange::Follow { copier: self.copier, lineage, generation }).await.map_err(reason)?;
        self.recency = shard.view().metadata.site().recency.clone();
        self.line.send(Message::Begin { vhosts: shard.node.settings.standby.vhosts.clone() });
        tracing::info!("following {}", self.line.peer);
        loop {
            let view = shard.view();
            let site = view.metadata.site();
            if site.role != Role::Standby || site.copier != self.copier || !shard.can_speak_for_site() {
                return Err("this node is cut off or stopping, or another has taken over".to_owned());
            }
            self.wants_lead_since = site.wants_lead().then(|| self.wants_lead_since.unwrap_or_else(seam::now));
            if self.wants_lead_since.is_some_and(|since| seam::now() - since > HANDOVER_PATIENCE) {
                shard.change_site(SiteChange::WantLead(false)).await.map_err(reason)?;
            }
            self.line.send(Message::Ping { time_ms: seam::wall_clock_ms(), handover: site.handover });
            let pulse = self.take_in(seam::now() + PING_INTERVAL).await?;
            if std::mem::take(&mut self.has_new_definitions) || self.has_queues_to_replace() {
                self.copy_definitions().await?;
            }
            if let Some(pulse) = pulse.filter(|_| !self.has_new_definitions) {
                self.note(&pulse).await?;
            }
        }
    }

    /// A classic queue goes with its node, when that leaves this site or is forgotten.
    fn has_queues_to_replace(&self) -> bool {
        let view = self.yard.shard.view();
        !self.yard.spent.borrow().is_empty() || self.copies.keys().any(|queue| !view.homes.contains_key(queue))
    }

    /// Returns the last pulse.
    async fn take_in(&mut self, deadline: Instant) -> Result<Option<Pulse>, String> {
        let mut last_pulse = None;
        while let Some(message) = self.line.next_by(deadline).await? {
            let copy_in = |slot| self.yard.slots.borrow().get(&slot).cloned();
            match message {
                Message::Shipment { slot, packed } => {
                    copy_in(slot).into_iter().for_each(|it| it.arrivals.push(Ok(packed.clone())))
                }
                Message::Ended { slot, ending } => {
                    if let Some(copy) = copy_in(slot) {
                        self.yard.release(&copy);
                        copy.arrivals.push(Err(ending));
                    }
                }
                Message::Definitions(packed) => {
                    let provisions =
                        unpack_cbor(&packed).map_err(|cause| format!("its definitions are unreadable: {cause}"))?;
                    let is_first = self.mirror.is_none();
                    let mirror = self.mirror.get_or_insert_default();
                    mirror.apply(provisions).map_err(reason)?;
                    let scope = &self.yard.shard.node.settings.standby.vhosts;
                    for vhost in scope.iter().filter(|vhost| is_first && mirror.metadata().vhost(vhost).is_none()) {
                        tracing::warn!("standby: `standby.vhosts` lists {vhost:?}, but the primary has no such vhost");
                    }
                    self.has_new_definitions = true;
                }
                Message::UncopiedVhosts(vhosts) => self.uncopied_vhosts = vhosts,
                Message::Pulse(pulse) => last_pulse = Some(pulse),
                _ => return out_of_turn(),
            }
            if seam::now() >= deadline {
                break;
            }
        }
        Ok(last_pulse)
    }

    async fn copy_definitions(&mut self) -> Result<(), String> {
        let (shard, Some(wanted)) = (&self.yard.shard, &self.mirror) else { return Ok(()) };
        let (view, scope) = (shard.view(), &shard.node.settings.standby.vhosts);
        let delete = |queue| {
            let home = view.homes.get(&queue)?;
            let change = Change::DeleteQueue { name: home.definition.name.clone(), id: queue };
            Some(Provision::Change { vhost: home.vhost.clone(), change })
        };
        let mut provisions: Vec<Provision> = self.yard.spent.take().into_iter().filter_map(delete).collect();
        let mut own = Mirror::of(&view.metadata);
        own.apply(provisions.clone()).map_err(reason)?;
        provisions.extend(own.follow(wanted.metadata(), None, scope).map_err(reason)?);
        if view.metadata.site().has_own_queues && !provisions.is_empty() && self.copies.is_empty() {
            set_aside::what_goes(shard, &view, own.metadata()).await?;
        }
        for provisions in provisions.chunks(PROVISIONS_PER_ENTRY).map(<[_]>::to_vec) {
            shard.change_site(SiteChange::Copy { copier: self.copier, provisions }).await.map_err(reason)?;
        }

        let (view, wanted) = (shard.view(), wanted.metadata());
        let homes = &view.homes;
        // One that went while the changes were being committed has no copy that could miss it.
        let is_absent = |vhost, name| view.metadata.vhost(vhost).is_none_or(|vhost| vhost.queue(name).is_err());
        self.has_new_definitions |=
            wanted.queues().any(|(vhost, queue)| queue.holds_for.is_none() && is_absent(vhost, &queue.name));
        for (_, (copy, _)) in self.copies.extract_if(.., |queue, _| !homes.contains_key(queue)) {
            self.yard.release(&copy);
        }
        for (queue, home) in homes.iter().filter(|(_, home)| covers(scope, &home.vhost)) {
            self.copies.entry(*queue).or_insert_with(|| {
                let copy = Copy::new(home.clone());
                (copy.clone(), Task::spawn(copy.run(self.yard.clone())))
            });
        }
        Ok(())
    }

    async fn note(&mut self, pulse: &Pulse) -> Result<(), String> {
        let (shard, copier) = (self.yard.shard.clone(), self.copier);
        let late: BTreeMap<_, _> = pulse.late.iter().map(|late| (late.slot, late)).collect();
        let mut following = Following { copier, primary: self.line.peer.clone(), ..Following::default() };
        let recency = &mut following.recency;
        recency.as_of_ms = Some(pulse.time_ms.saturating_sub(pulse.definitions_age_ms));
        recency.last_queue = self.copies.keys().next_back().copied().unwrap_or_default();
        recency.uncopied_vhosts.clone_from(&self.uncopied_vhosts);
        for (queue, (copy, _)) in &self.copies {
            let slot = copy.slot.get().filter(|slot| *slot <= pulse.last_slot);
            let late = slot.and_then(|slot| late.get(&slot));
            if slot.is_none() || late.is_some() {
                let as_of_ms = late.and_then(|late| late.age_ms).map(|age_ms| pulse.time_ms.saturating_sub(age_ms));
                recency.late.insert(*queue, as_of_ms.max(self.recency.of(*queue)));
                following
                    .lag_messages
                    .extend(late.map(|late| late.messages).max(copy.refused.get()).map(|it| (*queue, it)));
                following.troubles.extend(copy.trouble.borrow().clone().map(|trouble| (*queue, trouble)));
            }
        }
        self.recency = recency.clone();
        shard.sites.following.replace(Some(following));
        shard.sites.trouble.take();

        if let Some(handover) = pulse.is_last_for.filter(|_| self.recency.late.is_empty()) {
            let promotion = SiteChange::Promote { time_ms: seam::wall_clock_ms(), copier: Some((copier, handover)) };
            // Refused if the handover has just been called off.
            let _ = shard.change_site(promotion).await;
        } else if self.recorded_at.is_none_or(|at| seam::now() - at >= RECORD_INTERVAL) {
            self.recorded_at = Some(seam::now());
            let recency = self.recency.rounded_down(RECORD_ROUNDING_MS);
            shard.change_site(SiteChange::Record { copier, recency }).await.map_err(reason)?;
        }
        Ok(())
    }
}
