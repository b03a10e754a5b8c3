//! Transactions. As in RabbitMQ, a commit is not atomic across queues or crashes.
//!
//! Its publishes are stored before its acks take effect, so a crash between the two repeats work and loses none.

use std::collections::VecDeque;
use std::sync::Arc;

use leveret_broker::message::Traits;
use leveret_broker::metadata::QueueDefinition;
use leveret_broker::{Code, Refusal};

use super::{Channel, Step};
use crate::amqp091::method::Method;
use crate::trunk::Trunk;
use crate::{Context, ReplyAddress};

/// A message that has been routed, and waits for the commit.
pub struct Uncommitted {
    pub item: Vec<u8>,
    pub exchange: Option<leveret_broker::Name>,
    pub traits: Traits,
    pub is_mandatory: bool,
    pub queues: Vec<Arc<QueueDefinition>>,
    pub requester: Option<ReplyAddress>,
}

impl Uncommitted {
    pub fn bytes(&self) -> usize {
        self.item.len() + size_of_val(&self.queues[..]) + size_of::<Self>()
    }
}

#[derive(Default)]
pub struct Transaction {
    pub messages: VecDeque<Uncommitted>,
    pub has_failed: bool,
}

impl Transaction {
    pub fn discard(&mut self, trunk: &mut Trunk) {
        trunk.partial_bytes -= self.messages.drain(..).map(|message| message.bytes()).sum::<usize>();
    }
}

fn not_transactional() -> Refusal {
    Code::PreconditionFailed.because("channel is not transactional")
}

impl Channel {
    pub(super) fn select_transactions(&mut self, trunk: &mut Trunk) -> Result<Step, Refusal> {
        if self.publishing.has_confirms() {
            return Err(Code::PreconditionFailed.because("cannot switch from confirm to tx mode"));
        }
        if !self.publishing.batches.is_all_stored() {
            return Ok(Step::AfterPublishes(None));
        }
        self.publishing.transaction.get_or_insert_default();
        self.consuming.uncommitted.get_or_insert_default();
        Ok(self.reply(Some(Method::TxSelectOk {}), trunk))
    }

    /// It is tried again, sending as much as the connection has credit for, until all is stored.
    pub(super) fn commit(&mut self, trunk: &mut Trunk, cx: &Context<'_>) -> Result<Step, Refusal> {
        while let Some(message) =
            self.publishing.transaction.as_mut().ok_or_else(not_transactional)?.messages.pop_front()
        {
            trunk.partial_bytes -= message.bytes();
            self.publishing.send_committed(message, self.id, trunk, cx)?;
            if !trunk.has_publish_credit() || !trunk.has_room_to_reply() {
                self.send_gathered(trunk);
                return Ok(Step::AfterPublishes(None));
            }
        }
        self.send_gathered(trunk);
        if !self.publishing.batches.is_all_stored() {
            return Ok(Step::AfterPublishes(None));
        }
        if self.publishing.transaction.as_ref().is_some_and(|transaction| transaction.has_failed) {
            return Err(Code::PreconditionFailed.because("partial tx completion"));
        }
        self.consuming.commit();
        Ok(self.reply(Some(Method::TxCommitOk {}), trunk))
    }

    pub(super) fn roll_back(&mut self, trunk: &mut Trunk) -> Result<Step, Refusal> {
        self.publishing.transaction.as_mut().ok_or_else(not_transactional)?.discard(trunk);
        self.consuming.roll_back();
        trunk.next_timeout =
            trunk.next_timeout.into_iter().chain(self.consuming.unacked.first_deadline().map(|it| it.at)).min();
        Ok(self.reply(Some(Method::TxRollbackOk {}), trunk))
    }
}
