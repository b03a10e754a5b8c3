//! What operators see of a stream connection's publishers and subscriptions.

use leveret_broker::Name;
use leveret_broker::queue::Candidacy;
use serde::{Deserialize, Serialize};

use crate::ConsumerDescription;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StreamUse {
    pub publishers: Vec<PublisherDescription>,
    pub subscriptions: Vec<SubscriptionDescription>,
}

/// It counts entries, of which a batch is one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PublisherDescription {
    pub id: u8,
    pub stream: Name,
    /// Empty if its messages are not de-duplicated.
    pub name: Name,
    pub published: u64,
    pub confirmed: u64,
    pub refused: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubscriptionDescription {
    /// Its arguments are the subscription's properties.
    pub consumer: ConsumerDescription,
    pub credit: u32,
    pub delivered: u64,
    /// Of the last message delivered, or else of the one before its start.
    pub offset: Option<u64>,
    pub candidacy: Option<Candidacy>,
}
