//! Transactions. As in RabbitMQ, a commit is not atomic across queues or crashes.
//!
//! Its publishes are stored before its acks take effect, so a crash between the two repeats work and loses none.

use std::collections::VecDeque;
use std::sync::Arc;

use leveret_broker::message::Traits;
use leveret_broker::metadata::QueueDefinition;
use leveret_broker::{Code, Refusal};

use super::{Channel, Step};
use crate::amqp091::link::Link;
use crate::amqp091::method::Method;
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
    pub fn discard(&mut self, link: &mut Link) {
        link.partial_bytes -= self.messages.drain(..).map(|message| message.bytes()).sum::<usize>();
    }
}

fn not_transactional() -> Refusal {
    Code::PreconditionFailed.because("channel is not transactional")
}

impl Channel {
    pub(super) fn select_transactions(&mut self, link: &mut Link) -> Result<Step, Refusal> {
        if self.publishing.has_confirms() {
            return Err(Code::PreconditionFailed.because("cannot switch from confirm to tx mode"));
        }
        if !self.publishing.is_all_stored() {
            return Ok(Step::AfterPublishes(None));
        }
        self.publishing.transaction.get_or_insert_default();
        self.consuming.uncommitted.get_or_insert_default();
        Ok(self.reply(Some(Method::TxSelectOk {}), link))
    }

    /// It is tried again, sending as much as the connection has credit for, until all is stored.
    pub(super) fn commit(&mut self, link: &mut Link, cx: &Context<'_>) -> Result<Step, Refusal> {
        while let Some(message) =
            self.publishing.transaction.as_mut().ok_or_else(not_transactional)?.messages.pop_front()
        {
            link.partial_bytes -= message.bytes();
            self.publishing.send_committed(message, self.id, link, cx)?;
            if !link.has_publish_credit() || !link.has_room_to_reply() {
                self.send_gathered(link);
                return Ok(Step::AfterPublishes(None));
            }
        }
        self.send_gathered(link);
        if !self.publishing.is_all_stored() {
            return Ok(Step::AfterPublishes(None));
        }
        if self.publishing.transaction.as_ref().is_some_and(|transaction| transaction.has_failed) {
            return Err(Code::PreconditionFailed.because("partial tx completion"));
        }
        self.consuming.commit();
        Ok(self.reply(Some(Method::TxCommitOk {}), link))
    }

    pub(super) fn roll_back(&mut self, link: &mut Link) -> Result<Step, Refusal> {
        self.publishing.transaction.as_mut().ok_or_else(not_transactional)?.discard(link);
        self.consuming.roll_back();
        link.next_timeout =
            link.next_timeout.into_iter().chain(self.consuming.unacked.first_deadline().map(|it| it.at)).min();
        Ok(self.reply(Some(Method::TxRollbackOk {}), link))
    }
}
