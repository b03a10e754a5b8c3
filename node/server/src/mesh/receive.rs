//! Taking each message that arrives to where it belongs.

use std::rc::Rc;

use leveret_broker::metadata::{ClusterChange, QueueId};
use leveret_broker::queue::{ToHost, ToProxy};
use leveret_engine::{Reply, seam};

use super::{Message, Question, Report, Route};
use crate::hosted_metadata::{METADATA_LOG, ToMetadata};
use crate::node::{FIRST_SHARD, Letter};
use crate::shard::Shard;
use crate::{forming, inspection, operations};

impl Shard {
    pub(super) fn receive_answer(self: &Rc<Self>, from: Route, message: Message) {
        match message {
            Message::Reply { id, reply } => self.mesh.replied(from.node, id, reply),
            Message::ToProxy { queue, purpose, mail } => self.proxies.receive(self, from.node, (queue, purpose), mail),
            Message::Tell { id, report } => {
                if let Some((_, asker)) = self.mesh.questions.borrow_mut().remove(&id) {
                    drop(asker.send(report));
                }
            }
            _ => {}
        }
    }

    pub fn receive(self: &Rc<Self>, from: Route, message: Message) {
        let shard_of = |queue| self.view().homes.get(&queue).map(|home| self.node.shard_of_store(home.store));
        let shard = match &message {
            Message::Call { log, .. } if *log != METADATA_LOG => shard_of(QueueId(log.0)),
            Message::ToHost { queue, .. } => shard_of(*queue),
            Message::Summon { queue, reign } => {
                let summon = || Message::Summon { queue: *queue, reign: *reign };
                return (0..self.node.shards()).for_each(|shard| self.send(shard, Letter::Message(from, summon())));
            }
            _ => Some(FIRST_SHARD),
        };
        self.send(shard.unwrap_or(self.index), Letter::Message(from, message));
    }

    /// On the shard that [`Shard::receive`] chose.
    pub fn act_on(self: &Rc<Self>, from: Route, message: Message) {
        match message {
            Message::Call { id, log, call } => {
                let shard = self.clone();
                let respond = move |reply| {
                    shard.answer(from, Message::Reply { id, reply });
                    shard.post();
                };
                let group = match log {
                    METADATA_LOG => self.metadata.group.get().cloned(),
                    queue => self.hosts.group(self, QueueId(queue.0)),
                };
                match group {
                    Some(group) => group.receive(from.node, call, respond),
                    None => respond(Reply::Unavailable),
                }
            }
            Message::ToHost { queue, purpose, mail } => {
                if let Err(mail) = self.hosts.receive(self, from, (queue, purpose), mail)
                    && let ToHost::Begin { serial, .. } = *mail
                {
                    self.answer(from, Message::ToProxy { queue, purpose, mail: ToProxy::Dismissed(serial) });
                }
            }
            Message::Summon { queue, reign } => {
                self.proxies.summoned(self, from.node, queue, reign);
            }
            Message::Submit(entry) => self.metadata.inbox.push(ToMetadata::Forwarded(entry)),
            Message::Applied(index) => self.metadata.inbox.push(ToMetadata::Applied { node: from.node, index }),
            Message::Alarm(alarm) => self.alarms.heard(from, alarm),
            Message::Census(counts) => self.node.census.heard(from.node, counts),
            Message::Ask { id, question } => {
                let shard = self.clone();
                seam::spawn(async move {
                    let report = shard.consider(question).await;
                    shard.answer(from, Message::Tell { id, report });
                    shard.post();
                });
            }
            Message::Reply { .. } | Message::ToProxy { .. } | Message::Tell { .. } => {}
        }
    }

    async fn consider(self: &Rc<Self>, question: Question) -> Report {
        match question {
            Question::Enquire => forming::introduce(self),
            Question::Join(profile) => forming::sponsor(self, profile).await,
            Question::Forget(node) => operations::commit(self, ClusterChange::Forget { node })
                .await
                .map_or_else(Report::Refused, |()| Report::Done),
            Question::Errand(errand) => operations::run_on_node(self, errand).await,
            Question::Requester(at, message) => self.reach_requester(at, message).await,
            Question::Inquiry(inquiry) => Report::Findings(Box::new(inspection::of_node(self.clone(), inquiry).await)),
            Question::ShardInquiry(inquiry) => Report::Findings(Box::new(inspection::of_shard(self, inquiry).await)),
            Question::ShardErrand(errand) => operations::run_on_shard(self, errand).await,
        }
    }
}
