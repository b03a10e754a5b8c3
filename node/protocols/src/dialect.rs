//! What differs between protocols, as a [`Session`](crate::Session) sees it.

use leveret_broker::queue::{ChannelId, Notice};
use leveret_broker::{Code, Refusal};

use crate::stream::StreamUse;
use crate::trunk::{Phase, Trunk};
use crate::{ChannelDescription, ConsumerDescription, Context, Headcount, Protocol};

/// Why the input was not used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The rest must be this long before more can be done.
    Needs(usize),
    /// A budget is spent.
    Paused,
    /// The next frame is a publish, and there is an alarm.
    Blocked,
}

pub trait Dialect {
    fn protocol(&self) -> Protocol;

    /// Takes whole frames off `rest`. Nothing is consumed once the trunk is draining or has ended.
    fn consume(&mut self, rest: &mut &[u8], trunk: &mut Trunk, cx: &Context<'_>) -> Stop;

    /// A receipt's bytes have been given back to the trunk already.
    fn notify(&mut self, to: ChannelId, notice: Notice, trunk: &mut Trunk, cx: &Context<'_>);

    /// Goes on with whatever was put off, and turns what has gathered into batches and confirms.
    fn flush(&mut self, trunk: &mut Trunk, cx: &Context<'_>);

    /// Whether a flush has something to do that no input or notice will bring about.
    fn needs_flush(&self) -> bool;

    /// The output has drained, or publishes have been stored.
    fn room_freed(&mut self);

    /// [`Trunk::next_timeout`] has come.
    fn enforce_timeouts(&mut self, _: &mut Trunk, _: &Context<'_>) {}

    fn put_heartbeat(&self, out: &mut Vec<u8>);

    /// The outcome of [`Trunk::log_in`], at once or when a token has been checked.
    fn logged_in(&mut self, is_admitted: bool, trunk: &mut Trunk, cx: &Context<'_>);

    /// The outcome of [`Trunk::renew_token`].
    fn renewed(&mut self, outcome: Result<(), Refusal>, trunk: &mut Trunk, cx: &Context<'_>);

    /// Lets go of all that it has in queues.
    fn let_go(&mut self, trunk: &mut Trunk);

    /// Tells the client why the node closes the connection.
    fn put_close(&mut self, refusal: &Refusal, trunk: &mut Trunk);

    fn consumers(&self) -> Vec<ConsumerDescription>;

    fn channels(&self, now_ms: u64) -> Vec<ChannelDescription>;

    fn stream_use(&self) -> StreamUse {
        StreamUse::default()
    }

    /// Without the connection itself.
    fn headcount(&self) -> Headcount;

    fn end(&mut self, trunk: &mut Trunk, cx: &Context<'_>) {
        self.let_go(trunk);
        trunk.end(cx);
    }

    fn fail(&mut self, refusal: &Refusal, trunk: &mut Trunk, cx: &Context<'_>) {
        if trunk.phase >= Phase::Closing {
            return;
        }
        match refusal.code {
            Code::ConnectionForced => tracing::info!("closing the connection: {:?}", shortened(refusal)),
            _ => tracing::warn!("closing the connection: {:?}", shortened(refusal)),
        }
        self.end(trunk, cx);
        self.put_close(refusal, trunk);
        trunk.phase = Phase::Closing;
    }
}

fn shortened(refusal: &Refusal) -> String {
    crate::amqp091::method::reply_text(refusal)
}
