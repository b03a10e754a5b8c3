//! Ending a lead on purpose: stop delivering, commit what is in hand, and pass the lead on.

use std::time::Duration;

use leveret_engine::seam::{self, Sleep};

use super::Host;

/// For the last entries to be committed, and again for the heir to catch up.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Leaving {
    heirs: Vec<u64>,
    has_offered_lead: bool,
    /// `None` once it has rung.
    pub timer: Option<Sleep>,
}

impl Host {
    pub(super) fn begin_leaving(&mut self, heir: Option<u64>) {
        let voters = self.log.group().map(|group| group.members().voters.concat()).unwrap_or_default();
        let mut heirs = self.shard.heirs_among(voters, self.home.definition.id.0);
        heirs.retain(|node| heir.is_none_or(|heir| heir == *node));
        if self.log.reign().is_some() && self.leaving.is_none() && (self.is_stopping || !heirs.is_empty()) {
            self.queue.borrow_mut().stop();
            self.leaving = Some(Leaving { heirs, has_offered_lead: false, timer: Some(seam::sleep(PATIENCE)) });
        }
    }

    /// `leaving` is cleared when the lead has ended, or needs no ending because the node stops.
    pub(super) fn go_on_leaving(&mut self) {
        let Some(leaving) = &mut self.leaving else { return };
        let group = self.log.group().filter(|group| group.members().nodes.len() > 1);
        // With no other replica there is only the disk to wait for, however long it takes.
        let may_wait = group.is_none_or(|group| leaving.timer.is_some() && group.is_unchallenged());
        let awaits_other_queues = self.is_forwarding && !self.is_stopping && leaving.timer.is_some();
        if may_wait
            && (leaving.has_offered_lead || awaits_other_queues || self.queue.borrow().has_proposals_in_flight())
        {
            return;
        }
        if !leaving.has_offered_lead && group.is_some_and(|group| group.hand_over(leaving.heirs.clone())) {
            (leaving.has_offered_lead, leaving.timer) = (true, Some(seam::sleep(PATIENCE)));
        } else if self.is_stopping {
            self.leaving = None;
        } else {
            self.log.group().inspect(|group| group.resign());
        }
    }
}
