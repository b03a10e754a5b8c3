//! A vhost's policies and defaults.

use leveret_broker::metadata::{Change, Command, Policy};

use super::{Attempt, Outcome, VhostOperation};
use crate::shard::Shard;

pub async fn operate(shard: &Shard, name: &str, operation: VhostOperation) -> Attempt<Outcome> {
    let view = shard.view();
    let vhost = view.metadata.vhost(name).ok_or_else(|| format!("there is no vhost '{name}'"))?;
    let change = match operation {
        VhostOperation::ListPolicies(author) => {
            return Ok(Outcome::Policies(vhost.policies(author).iter().map(|policy| Policy::clone(policy)).collect()));
        }
        VhostOperation::SetPolicy(author, policy) => Change::SetPolicy(author, policy),
        VhostOperation::ClearPolicy(author, name) => Change::ClearPolicy(author, name.into()),
        VhostOperation::SetDefaultQueueKind(kind) => Change::SetDefaultQueueKind(kind),
    };
    let committed = shard.metadata.commit(Command::Change { vhost: vhost.name.clone(), change }).await;
    committed.map(|()| Outcome::Done).map_err(|refusal| refusal.reason)
}
