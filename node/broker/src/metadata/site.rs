//! This cluster's part among sites: whether it serves clients or holds a copy of a cluster that does.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Author, Effect, Metadata, Provision, QueueId, Source, Vhost};
use crate::queue::Mode;
use crate::{Code, Name, Refusal};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Primary,
    /// A primary that has stopped serving, so that the cluster `heir` can take over with nothing lost.
    Sealed {
        heir: u64,
        handover: u64,
    },
    /// A primary that has heard of a later one.
    Fenced,
    Standby,
    Restoring,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Primary => "primary",
            Self::Sealed { .. } => "handing_over",
            Self::Fenced => "superseded",
            Self::Standby => "standby",
            Self::Restoring => "restoring",
        }
    }

    /// Why it takes no clients and no changes, if it takes none.
    pub fn excuse(self) -> Option<&'static str> {
        Some(match self {
            Self::Primary => return None,
            Self::Sealed { .. } => "this site is handing over to its standby; connect there",
            Self::Fenced => "this site is superseded, since its standby has been promoted; connect there",
            Self::Standby => "this site is a standby, and serves only once it is promoted; connect to the primary",
            Self::Restoring => "this cluster is being restored from a backup; if that was interrupted, run it again",
        })
    }

    pub fn require_primary(self) -> Result<(), Refusal> {
        self.excuse().map_or(Ok(()), |excuse| Err(Code::ResourceError.because(excuse)))
    }

    /// Of its queues.
    pub fn mode(self) -> Mode {
        match self {
            Self::Primary => Mode::Active,
            Self::Sealed { .. } | Self::Fenced => Mode::Frozen,
            Self::Standby | Self::Restoring => Mode::Copying,
        }
    }
}

/// A standby has all that its primary had committed by these times, on its own clock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recency {
    /// For the definitions, and for each queue that is not `late`.
    pub as_of_ms: Option<u64>,
    /// `None` for one that has never been whole.
    pub late: BTreeMap<QueueId, Option<u64>>,
    /// Later queues were declared after this was taken.
    pub last_queue: QueueId,
    /// The primary's vhosts of which it has nothing, since they are not to be copied.
    #[serde(default)]
    pub uncopied_vhosts: Vec<Name>,
}

impl Recency {
    /// Claims a little less, and lists only the queues that are later than that.
    pub fn rounded_down(&self, ms: u64) -> Self {
        let as_of_ms = self.as_of_ms.map(|as_of_ms| as_of_ms.saturating_sub(ms));
        let late = self.late.iter().filter(|(_, own)| **own < as_of_ms).map(|(queue, own)| (*queue, *own));
        Self {
            as_of_ms,
            late: late.collect(),
            last_queue: self.last_queue,
            uncopied_vhosts: self.uncopied_vhosts.clone(),
        }
    }

    pub fn of(&self, queue: QueueId) -> Option<u64> {
        self.late.get(&queue).copied().unwrap_or(self.as_of_ms.filter(|_| queue <= self.last_queue))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Site {
    pub role: Role,
    /// Sites that hold copies of the same data share it. 0 until this one has followed or been followed.
    pub lineage: u64,
    /// Higher for each later promotion. A standby has its primary's.
    pub generation: u64,
    /// The one task that may change a copy. Whichever has last claimed it holds it.
    pub copier: u64,
    /// Counts the times that a standby has asked for the lead and has given that up, so it is odd while it asks.
    pub handover: u64,
    /// It has been demoted, and its queues may be the only ones of their kind.
    pub has_own_queues: bool,
    /// It was demoted without having been superseded, and takes the first primary that it finds.
    pub may_follow_stranger: bool,
    pub recency: Recency,
}

impl Site {
    pub fn wants_lead(&self) -> bool {
        self.handover % 2 == 1
    }

    /// Returns whether a primary of that generation has taken this one's place.
    pub fn is_superseded_by(&self, generation: u64) -> bool {
        matches!(self.role, Role::Primary | Role::Sealed { .. }) && generation > self.generation
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SiteChange {
    /// A primary has a standby.
    Followed {
        lineage: u64,
    },
    Follow {
        copier: u64,
        lineage: u64,
        generation: u64,
    },
    Restore {
        copier: u64,
    },
    Copy {
        copier: u64,
        provisions: Vec<Provision>,
    },
    /// Sent only after the definitions have been copied whole.
    Record {
        copier: u64,
        recency: Recency,
    },
    WantLead(bool),
    /// With a `copier`, only if that is at work and the lead is still wanted, or it is a restore's.
    Promote {
        time_ms: u64,
        copier: Option<(u64, u64)>,
    },
    /// A primary has heard that standby's count of handovers.
    Yield {
        heir: u64,
        handover: u64,
    },
    Fence {
        generation: u64,
    },
    Demote,
}

fn require(holds: bool, reason: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Code::PreconditionFailed.because(reason)) }
}

impl Metadata {
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// For a view, so that a node stops serving even if it has no majority to record that with.
    pub fn fence(&mut self, generation: u64) {
        if self.site.is_superseded_by(generation) {
            (self.site.role, self.site.generation) = (Role::Fenced, generation);
        }
    }

    /// Whether it has no more than a new cluster does.
    pub fn is_empty(&self) -> bool {
        let is_bare = |vhost: &Vhost| {
            vhost.queue_count() == 0
                && vhost.exchanges().all(|exchange| exchange.definition.name.starts_with("amq."))
                && vhost.parameters().next().is_none()
                && [Author::User, Author::Operator].iter().all(|it| vhost.policies(*it).iter().next().is_none())
        };
        self.users.size() <= 1 && self.vhosts.size() <= 1 && self.vhosts().all(is_bare)
    }

    pub(super) fn change_site(
        &mut self,
        source: &Source,
        change: SiteChange,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        let (may_restore, site) = (self.site.role == Role::Primary && self.is_empty(), &mut self.site);
        let is_copying = |copier| site.role.mode() == Mode::Copying && site.copier == copier;
        let taken_over = "this site has been promoted, or another node or command has taken over";
        match change {
            SiteChange::Followed { lineage } if site.lineage == 0 => site.lineage = lineage,
            SiteChange::Followed { .. } => {}
            SiteChange::Follow { copier, lineage, generation } => {
                require(site.role == Role::Standby, "this site is not a standby")?;
                let is_own_primary = [0, lineage].contains(&site.lineage) && generation >= site.generation;
                require(is_own_primary || site.may_follow_stranger, "it follows another")?;
                (site.copier, site.lineage, site.generation) = (copier, lineage, generation);
                site.may_follow_stranger = false;
                // A handover does not outlast the connection that it was asked on.
                site.handover = site.handover.next_multiple_of(2);
            }
            SiteChange::Restore { copier } => {
                require(site.role != Role::Standby, "this cluster is a standby; restore into its primary")?;
                require(may_restore || site.role == Role::Restoring, "this cluster is not empty")?;
                *site = Site { role: Role::Restoring, copier, ..Site::default() };
            }
            SiteChange::Copy { copier, provisions } => {
                require(is_copying(copier), taken_over)?;
                self.provide_all(&Source { balances_leaders: true, ..source.clone() }, provisions, effects)?;
            }
            SiteChange::Record { copier, recency } => {
                require(is_copying(copier), taken_over)?;
                (site.recency, site.has_own_queues) = (recency, false);
            }
            SiteChange::WantLead(is_wanted) => {
                require(site.role == Role::Standby, "this site is not a standby")?;
                site.handover += u64::from(site.wants_lead() != is_wanted);
            }
            SiteChange::Promote { .. } if site.role == Role::Primary => {}
            SiteChange::Promote { time_ms, copier } => {
                match copier {
                    Some((copier, handover)) => require(is_copying(copier) && site.handover == handover, taken_over)?,
                    None => require(site.role != Role::Restoring, "a restore is unfinished; run it again")?,
                }
                // By the clock too, so that of two sites that were promoted apart, the later one stays.
                site.generation = time_ms.max(site.generation + 1);
                (site.role, site.handover) = (Role::Primary, site.handover.next_multiple_of(2));
                site.may_follow_stranger = false;
            }
            SiteChange::Yield { heir, handover } => match site.role {
                Role::Primary if handover % 2 == 1 => site.role = Role::Sealed { heir, handover },
                Role::Sealed { heir: same, handover: earlier } if same == heir && handover > earlier => {
                    site.role = if handover % 2 == 1 { Role::Sealed { heir, handover } } else { Role::Primary };
                }
                _ => {}
            },
            SiteChange::Fence { generation } => self.fence(generation),
            SiteChange::Demote => {
                require(site.role != Role::Restoring, "a restore is unfinished; run it again")?;
                *site = Site {
                    role: Role::Standby,
                    // Kept, so that it still supersedes its kin if it is promoted before it has followed anyone.
                    lineage: site.lineage,
                    generation: site.generation,
                    handover: site.handover.next_multiple_of(2),
                    has_own_queues: true,
                    may_follow_stranger: site.role != Role::Fenced,
                    ..Site::default()
                };
            }
        }
        Ok(())
    }
}
