//! All that two sites say to each other. The encoding goes by position: add variants at the end, and change none.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use leveret_broker::Name;
use leveret_broker::metadata::Role;
use leveret_broker::queue::{Kinship, Position};
use leveret_engine::peer::{Versions, Wire};
use leveret_engine::seam::channel::Inbox;
use leveret_engine::seam::{self, Instant, Socket};
use serde::{Deserialize, Serialize};

pub const VERSIONS: Versions = Versions { oldest: 1, newest: 1 };
pub const PATIENCE: Duration = Duration::from_secs(5);

/// The first thing that each side says.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Introduction {
    pub cluster: u64,
    pub lineage: u64,
    pub generation: u64,
    pub role: Role,
    /// Its node has a majority of its cluster in reach.
    pub is_able: bool,
    /// It looks for a primary by itself.
    pub dials: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Introduction(Introduction),
    /// From a primary that has dialled: the standby is to begin on this connection.
    Offer,
    Begin {
        vhosts: Vec<Name>,
    },
    /// With the standby's clock, and its count of handovers. Answered by any definitions that are due, and a pulse.
    Ping {
        time_ms: u64,
        handover: u64,
    },
    /// A slot stands for one attempt to follow one queue. Their numbers rise.
    Follow {
        slot: u64,
        vhost: Name,
        name: Name,
        position: Position,
    },
    /// The slot's oldest shipment is committed.
    Stored {
        slot: u64,
    },
    Unfollow {
        slot: u64,
    },
    /// Provisions in CBOR, and a shipment in postcard; both compressed.
    Definitions(Bytes),
    Shipment {
        slot: u64,
        packed: Bytes,
    },
    Ended {
        slot: u64,
        ending: Ending,
    },
    Pulse(Pulse),
    /// The primary's vhosts that the standby has not asked for, whenever they change.
    UncopiedVhosts(Vec<Name>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Ending {
    Deleted,
    Diverged(Kinship),
    Trouble(String),
}

/// Ages stand in for times, so that the two sites' clocks need not agree.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pulse {
    /// The ping's.
    pub time_ms: u64,
    pub definitions_age_ms: u64,
    /// The standby has stored all that there is for the slots up to this one, unless they are `late`.
    pub last_slot: u64,
    pub late: Vec<Late>,
    /// Nothing more will change here, for the handover with this count.
    pub is_last_for: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Late {
    pub slot: u64,
    /// The standby has the queue as of this long ago. `None` until it has had it whole through this slot.
    pub age_ms: Option<u64>,
    pub messages: u64,
}

/// It closes when it is dropped. What waits in it is bounded by the primary's window.
pub struct Line {
    /// The other end, for people.
    pub peer: String,
    pub wire: Rc<Wire>,
    inbox: Rc<Inbox<Option<Message>>>,
    failure: Rc<OnceCell<String>>,
}

impl Line {
    pub fn open(socket: Box<dyn Socket>, peer: String) -> Self {
        let line = Self { peer, wire: Wire::with_patience(PATIENCE), inbox: Rc::default(), failure: Rc::default() };
        let (wire, inbox, failure) = (line.wire.clone(), line.inbox.clone(), line.failure.clone());
        seam::spawn(async move {
            let error = wire.run(socket, |message| inbox.push(Some(message)), || {}).await;
            failure.get_or_init(|| error.to_string());
            inbox.push(None);
        });
        line
    }

    pub fn send(&self, message: Message) {
        self.wire.send(&message);
    }

    /// `None` if nothing has come by then.
    pub async fn next_by(&self, deadline: Instant) -> Result<Option<Message>, String> {
        let next = seam::timeout_at(deadline, self.inbox.next()).await;
        next.map(|message| message.ok_or_else(|| self.failure.get().cloned().unwrap_or_default())).transpose()
    }

    pub async fn next(&self) -> Result<Message, String> {
        self.next_by(seam::now() + PATIENCE).await?.ok_or_else(|| "it does not answer".to_owned())
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.wire.close();
    }
}

pub fn out_of_turn<T>() -> Result<T, String> {
    Err("it has sent a message out of turn".to_owned())
}
