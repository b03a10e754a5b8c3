//! Finishing a method once the node has answered it.

use std::time::Duration;

use bytes::Bytes;
use leveret_broker::metadata::{Outcome, QueueId};
use leveret_broker::queue::{Answer, ConsumerId};
use leveret_broker::traffic::Counter;
use leveret_broker::{Code, Name, Refusal, Resource};

use super::Channel;
use crate::Happening;
use crate::amqp091::method::Method;
use crate::trunk::Trunk;

/// What to do with the answer.
pub enum Then {
    Reply(Option<Method<'static>>),
    QueueDeclared {
        name: Name,
        no_wait: bool,
    },
    Purged {
        no_wait: bool,
    },
    Deleted {
        no_wait: bool,
    },
    Located,
    Consuming {
        id: ConsumerId,
        no_wait: bool,
    },
    Cancelled {
        id: ConsumerId,
        tag: Bytes,
        no_wait: bool,
    },
    /// There is no timeout for what needs no ack.
    Got {
        queue: QueueId,
        timeout: Option<Duration>,
    },
    RequesterSought {
        name: Name,
        no_wait: bool,
    },
    LimitSet,
    Detached {
        is_answer: bool,
    },
}

impl Channel {
    pub(super) fn answered(
        &mut self,
        then: Then,
        method: Bytes,
        answer: Answer,
        trunk: &mut Trunk,
        now: Duration,
    ) -> Result<(), Refusal> {
        let count = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        match (then, answer) {
            (Then::Detached { is_answer }, _) => self.finish_closing(is_answer, trunk),
            (Then::LimitSet, _) => trunk.send(self.id.number, Method::BasicQosOk {}),
            (Then::Cancelled { id, tag, no_wait }, _) => {
                self.announce_end_of(id, trunk);
                self.consuming.remove(id);
                self.reply((!no_wait).then_some(Method::BasicCancelOk { tag: &tag }), trunk);
            }
            (_, Answer::Refused(refusal)) => return Err(refusal),
            (then, Answer::Gone | Answer::Changed(Outcome::QueueExists)) => {
                if let Then::Consuming { id, .. } = then {
                    self.consuming.remove(id);
                }
                self.try_again(method, trunk);
            }
            (Then::Reply(reply), _) => _ = self.reply(reply, trunk),
            (Then::QueueDeclared { name, no_wait }, Answer::Counted { messages, consumers }) => {
                let declared = Method::QueueDeclareOk {
                    queue: name.as_bytes(),
                    messages: count(messages),
                    consumers: count(consumers as u64),
                };
                self.reply((!no_wait).then_some(declared), trunk);
                trunk.happened(Happening::QueueDeclared);
                self.last_declared = Some(name);
            }
            (Then::RequesterSought { name, no_wait }, Answer::Counted { consumers: 1, .. }) => {
                let declared = Method::QueueDeclareOk { queue: name.as_bytes(), messages: 0, consumers: 1 };
                self.reply((!no_wait).then_some(declared), trunk);
            }
            (Then::RequesterSought { name, .. }, _) => return Err(Resource::queue(&trunk.vhost, &name).not_found()),
            (Then::Purged { no_wait }, Answer::Counted { messages, .. }) => {
                self.reply((!no_wait).then_some(Method::QueuePurgeOk { messages: count(messages) }), trunk);
            }
            (Then::Deleted { no_wait }, Answer::Counted { messages, .. }) => {
                self.reply((!no_wait).then_some(Method::QueueDeleteOk { messages: count(messages) }), trunk);
            }
            (Then::Located, Answer::Located(offset)) => {
                self.consuming.located = Some(offset);
                self.try_again(method, trunk);
            }
            (Then::Consuming { id, no_wait }, _) => self.consuming_began(id, no_wait, trunk),
            (Then::Got { queue, timeout }, Answer::Got { parcel, remaining }) => {
                self.got(queue, timeout, &parcel, count(remaining), trunk, now)?
            }
            (Then::Got { .. }, _) => {
                self.consuming.uncounted[Counter::GotNothing] += 1;
                trunk.send(self.id.number, Method::BasicGetEmpty { reserved: b"" });
            }
            (Then::QueueDeclared { .. } | Then::Purged { .. } | Then::Deleted { .. } | Then::Located, _) => {
                return Err(Code::InternalError.because("a queue gave the wrong kind of answer"));
            }
        }
        Ok(())
    }
}
