//! Which nodes a stream's clients are sent to.

use std::rc::Rc;
use std::time::Duration;

use leveret_broker::metadata::{Duty, QueueId};
use leveret_broker::queue::{Answer, ChannelId, Notice, Request};
use leveret_engine::seam;

use crate::caller::Caller;
use crate::shard::Shard;

/// Longer than an election, and shorter than clients wait for an answer.
const PATIENCE: Duration = Duration::from_secs(4);

/// Answers `asker` with [`Answer::Replicas`].
pub fn find_replicas(shard: &Rc<Shard>, queue: QueueId, asker: ChannelId) {
    let shard = shard.clone();
    seam::spawn(async move {
        let caller = Caller::new(&shard);
        let leader = match seam::timeout_at(seam::now() + PATIENCE, caller.ask(queue, Request::Outline)).await {
            Some(Ok(Answer::Outline { leader, .. })) => Some(leader),
            _ if !shard.view().homes.contains_key(&queue) => return answer(&shard, asker, Answer::Gone),
            _ => {
                caller.send(queue, Request::Untap);
                None
            }
        };
        let view = shard.view();
        let serves = |node: u64| view.metadata.roster().member(node).is_some_and(|member| member.duty == Duty::Serving);
        let members = view.homes.get(&queue).into_iter().flat_map(|home| home.definition.placement.members.clone());
        let followers =
            members.filter(|node| Some(*node) != leader && shard.can_reach(*node) && serves(*node)).collect();
        // Any node can stand in for a leader that takes no clients.
        let leader = leader.map(|leader| if serves(leader) { leader } else { shard.me() });
        answer(&shard, asker, Answer::Replicas { leader, followers });
    });
}

fn answer(shard: &Rc<Shard>, asker: ChannelId, answer: Answer) {
    shard.send_to_channel(asker, Notice::Answer(answer));
    shard.post();
}
