//! A global prefetch: one limit for all of a channel's consumers, whose queues may be anywhere.
//!
//! The channel lends its room to consumers. Spare room waits with whoever spent last, so a lone consumer works as
//! with a prefetch of its own. When another is hungry and nothing is free, unspent loans are recalled.

use std::collections::{BTreeMap, VecDeque};

use leveret_broker::queue::{Allowance, ConsumerId};

#[derive(Default)]
struct Loan {
    unspent: u64,
    is_being_recalled: bool,
    is_hungry: bool,
}

#[derive(Default)]
pub struct SharedPrefetch {
    limit: Option<u64>,
    /// Deliveries to consumers that are not yet settled, counted with or without a limit.
    unsettled: u64,
    /// For every consumer that acknowledges.
    loans: BTreeMap<ConsumerId, Loan>,
    lent: u64,
    hungry: VecDeque<ConsumerId>,
    last_spender: Option<ConsumerId>,
    /// The limit has changed in a way that every consumer must hear of.
    announcement: Option<Allowance>,
}

impl SharedPrefetch {
    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    pub fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    /// Returns whether every consumer must hear of it.
    pub fn set_limit(&mut self, limit: Option<u64>) -> bool {
        self.announcement = match (std::mem::replace(&mut self.limit, limit), limit) {
            (Some(_), None) => Some(Allowance::Unlimited),
            (None, Some(_)) => Some(Allowance::Recall),
            (Some(old), Some(new)) if new < old => Some(Allowance::Recall),
            _ => None,
        };
        self.announcement.is_some()
    }

    pub fn add(&mut self, id: ConsumerId) {
        self.loans.insert(id, Loan::default());
    }

    pub fn remove(&mut self, id: ConsumerId) {
        self.lent -= self.loans.remove(&id).map_or(0, |loan| loan.unspent);
        self.hungry.retain(|hungry| *hungry != id);
    }

    pub fn delivered(&mut self, id: ConsumerId, count: u64) {
        self.unsettled += count;
        if let Some(loan) = self.loans.get_mut(&id).filter(|_| self.limit.is_some()) {
            let spent = count.min(loan.unspent);
            (loan.unspent, self.lent, self.last_spender) = (loan.unspent - spent, self.lent - spent, Some(id));
        }
    }

    pub fn settled(&mut self, count: u64) {
        self.unsettled -= count;
    }

    /// One with an unspent loan asked before that arrived, and will ask again if it must.
    pub fn hungry(&mut self, id: ConsumerId) {
        if let Some(loan) =
            self.loans.get_mut(&id).filter(|loan| self.limit.is_some() && loan.unspent == 0 && !loan.is_hungry)
        {
            loan.is_hungry = true;
            self.hungry.push_back(id);
        }
    }

    pub fn recalled(&mut self, id: ConsumerId) {
        if let Some(loan) = self.loans.get_mut(&id).filter(|loan| loan.is_being_recalled) {
            self.lent -= std::mem::take(&mut loan.unspent);
            loan.is_being_recalled = false;
        }
    }

    pub fn rebalance(&mut self, mut send: impl FnMut(ConsumerId, Allowance)) {
        match self.announcement.take() {
            Some(Allowance::Unlimited) => {
                (self.lent, self.hungry) = (0, VecDeque::new());
                for (id, loan) in &mut self.loans {
                    *loan = Loan::default();
                    send(*id, Allowance::Unlimited);
                }
            }
            Some(_) => self.recall(|_| true, &mut send),
            None => {}
        }
        let Some(limit) = self.limit else { return };
        // Until a consumer has answered its first recall, any number of its deliveries may be on their way.
        if self.loans.values().any(|loan| loan.is_being_recalled && loan.unspent == 0) {
            return;
        }
        let mut free = limit.saturating_sub(self.unsettled + self.lent);
        while free > 0 {
            let share = (free / self.hungry.len().max(1) as u64).max(1);
            let last_spender = self.last_spender.filter(|id| self.loans.contains_key(id));
            let next = self.hungry.front().copied().or(last_spender).or(self.loans.keys().next().copied());
            // A grant that crossed a recall would be lost in its answer.
            let Some((id, loan)) =
                next.and_then(|id| Some((id, self.loans.get_mut(&id).filter(|loan| !loan.is_being_recalled)?)))
            else {
                return;
            };
            (loan.unspent, loan.is_hungry) = (loan.unspent + share, false);
            (self.lent, free) = (self.lent + share, free - share);
            self.hungry.pop_front();
            send(id, Allowance::Grant(share as u32));
        }
        if !self.hungry.is_empty() && self.lent > 0 {
            self.recall(|loan| loan.unspent > 0, &mut send);
        }
    }

    fn recall(&mut self, concerns: impl Fn(&Loan) -> bool, send: &mut impl FnMut(ConsumerId, Allowance)) {
        for (id, loan) in self.loans.iter_mut().filter(|(_, loan)| !loan.is_being_recalled && concerns(loan)) {
            loan.is_being_recalled = true;
            send(*id, Allowance::Recall);
        }
    }
}
