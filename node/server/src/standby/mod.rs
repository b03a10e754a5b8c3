//! A warm standby: one connection between two sites, over which a primary ships its definitions and its queues.
//!
//! Both ends run on a first shard, and reach queues through proxies as any client does. So neither knows where a
//! queue's leader is, and a change of leader at either site is only a pause.

mod copy;
mod dialling;
mod following;
mod line;
mod meeting;
mod operations;
mod pacing;
mod serving;
mod set_aside;
mod slot;
mod status;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use leveret_broker::metadata::{Command, Role, SiteChange};
use leveret_broker::{Name, Refusal};
use leveret_engine::seam;

use crate::hosted_queue::ToQueue;
use crate::inspection::Selector;
use crate::rounds;
use crate::shard::Shard;
pub(crate) use meeting::start;
pub(crate) use operations::operate;
pub use operations::{MAX_READY_LAG_SECONDS, SiteOperation};
pub use set_aside::FOLDER as SET_ASIDE_FOLDER;
pub use status::*;

/// What the first shard knows of other sites.
#[derive(Default)]
pub(crate) struct Sites {
    following: RefCell<Option<Following>>,
    /// By a number for each connection.
    followers: RefCell<BTreeMap<u64, Follower>>,
    /// Why this site does not follow, or was last turned away.
    trouble: RefCell<Option<String>>,
    has_met_one: Cell<bool>,
    /// The unrelated primaries that this one has warned of.
    strangers: RefCell<BTreeSet<u64>>,
}

impl Sites {
    /// Logs it unless it is the same as before.
    fn complain(&self, trouble: String) {
        if self.trouble.replace(Some(trouble.clone())).is_none_or(|before| before != trouble) {
            tracing::warn!("standby: {trouble}");
        }
    }
}

impl Shard {
    pub(crate) async fn change_site(self: &Rc<Self>, change: SiteChange) -> Result<(), Refusal> {
        self.commit(Name::default(), Command::Site(change)).await
    }

    /// On every shard, once the view has a new role.
    pub(crate) fn follow_role(self: Rc<Self>) {
        self.hosts.tell_all(|| ToQueue::Redefined);
        match self.view().metadata.site().role.excuse() {
            // Links stop by themselves, once what they hold is confirmed.
            Some(excuse) => self.expel(&Selector { only_sockets: true, ..Selector::default() }, excuse.into()),
            None => seam::spawn(rounds::wake_those_with_deadlines(self)),
        }
    }

    pub(crate) fn site_figures(&self) -> SiteFigures {
        let connections = self.connections.borrow();
        let clients = connections.values().filter(|served| served.connection.borrow().session.has_channels_at_work());
        SiteFigures {
            following: self.sites.following.borrow().clone(),
            followers: self.sites.followers.borrow().values().cloned().collect(),
            trouble: self.sites.trouble.borrow().clone(),
            set_aside: Vec::new(),
            writers: clients.count()
                + self.progress.forwarding_queues.get()
                + usize::from(self.view().metadata.site().role == Role::Primary),
        }
    }

    fn can_speak_for_site(&self) -> bool {
        self.progress.is_metadata_current.get() && !self.progress.should_stop.get() && self.has_metadata_majority()
    }
}
