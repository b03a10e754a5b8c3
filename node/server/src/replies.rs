//! Taking direct replies to their requesters, on whichever node and shard those are.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use leveret_broker::message::MessageBlock;
use leveret_broker::queue::{ChannelId, Notice};
use leveret_engine::seam;
use leveret_protocols::ReplyAddress;

use crate::mesh::{Question, Report};
use crate::shard::Shard;

/// The channels of this shard that take direct replies.
#[derive(Default)]
pub struct Requesters(RefCell<BTreeSet<ReplyAddress>>);

impl Requesters {
    pub fn set(&self, address: ReplyAddress, is_there: bool) {
        let mut all = self.0.borrow_mut();
        let _ = if is_there { all.insert(address) } else { all.remove(&address) };
    }
}

impl Shard {
    /// Hands `message` over, if there is one, and then tells `from` whatever `answer` makes of whether anyone was there.
    pub fn call_requester(
        self: &Rc<Self>,
        at: ReplyAddress,
        message: Option<MessageBlock>,
        from: ChannelId,
        answer: impl FnOnce(bool) -> Notice + 'static,
    ) {
        let shard = self.clone();
        seam::spawn(async move {
            let report = shard.reach_requester(at, message).await;
            shard.send_to_channel(from, answer(matches!(report, Report::Done)));
            shard.post();
        });
    }

    pub async fn reach_requester(self: &Rc<Self>, at: ReplyAddress, message: Option<MessageBlock>) -> Report {
        let home = self.node.shard_of_connection(at.channel.connection);
        let report = if at.node != self.me() {
            self.ask(at.node, Question::Requester(at, message)).await
        } else if home != self.index {
            self.ask_shard(home, Question::Requester(at, message)).await
        } else {
            let is_there = self.requesters.0.borrow().contains(&at);
            message
                .filter(|_| is_there)
                .into_iter()
                .for_each(|message| self.send_to_channel(at.channel, Notice::Reply(message)));
            is_there.then_some(Report::Done)
        };
        report.unwrap_or_else(|| Report::Refused("the requester has gone".to_owned()))
    }
}
