//! The operations of `leveret standby`, with the answers that its `--json` prints.

use leveret_server::operations::{Operation, Outcome};
use leveret_server::standby::{SiteOperation, SiteReport};
use serde_json::json;

use crate::call::Call;
use crate::reply::{self, Answer, Failure};

async fn report(call: &Call, operation: SiteOperation) -> Result<SiteReport, Failure> {
    let Outcome::Site(report) = call.operate(Operation::Site(operation)).await? else { return Err(Failure::missing()) };
    Ok(*report)
}

/// The queues that are furthest behind come first, so that a `limit` leaves out the others.
pub async fn status(call: &Call) -> Answer {
    let mut status = report(call, SiteOperation::Status).await?.status;
    let count = status.queues.len();
    status.queues.truncate(call.number("limit")?.map_or(usize::MAX, |limit| limit as usize));
    let mut json = json!(status);
    json["queue_count"] = count.into();
    reply::ok(&json)
}

/// It only reports, unless `confirm` is set.
pub async fn operate(call: &Call) -> Answer {
    let is_confirmed = call.object()?.flag("confirm")?.unwrap_or(false);
    let operation = match call.named("operation") {
        "rehearse" => SiteOperation::Rehearse,
        "promote" => SiteOperation::Promote { is_confirmed },
        "switchover" => SiteOperation::SwitchOver { is_confirmed },
        "demote" => SiteOperation::Demote { is_confirmed },
        _ => return Err(Failure::missing()),
    };
    reply::ok(&report(call, operation).await?)
}
