//! One channel. Its methods take effect in the order sent: while one waits for an answer, later frames are deferred,
//! and the connection's other channels go on.

mod answers;
mod confirms;
mod consuming;
mod delivering;
mod describing;
mod publishing;
mod queues;
mod replies;
mod shared_prefetch;
mod topology;
mod transactions;

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use leveret_broker::metadata::{Change, QueueId};
use leveret_broker::queue::{ChannelId, Notice, Request};
use leveret_broker::traffic::Meter;
use leveret_broker::{Code, Name, Refusal};

use super::frame::Kind;
use super::method::{Method, MethodId, PUBLISH, id_of, reply_text};
use crate::trunk::Trunk;
use crate::{Context, Happening};
use answers::Then;
use consuming::{Consuming, Verdict};
use publishing::Publishing;

/// What a deferred frame costs beyond its payload.
const DEFERRED_OVERHEAD_BYTES: usize = 64;

/// A refusal that ends the connection, and the method that caused it.
pub struct Failure {
    pub refusal: Refusal,
    pub method: MethodId,
}

/// What became of a method.
enum Step {
    Done,
    /// It must wait for the channel's earlier publishes, to this queue or to any, and then be tried again.
    AfterPublishes(Option<QueueId>),
    Asked(Then),
    /// It has asked this many queues, and only the last answer counts.
    AskedAll(usize, Then),
}

enum State {
    Ready,
    AwaitingPublishes(Option<QueueId>),
    /// The method's payload is kept, to try it again should its queue be deleted meanwhile.
    AwaitingAnswer {
        then: Then,
        method: Bytes,
        answers_left: usize,
    },
    /// The broker has closed the channel, and ignores it until the client agrees.
    AwaitingCloseOk,
    Closed,
}

pub struct Channel {
    pub id: ChannelId,
    pub is_held_up: bool,
    is_touched: bool,
    state: State,
    deferred: VecDeque<(Kind, Bytes)>,
    /// The whole connection is closing, so the channel closes without a word once its frames are done.
    is_closing_quietly: bool,
    last_declared: Option<Name>,
    publishing: Publishing,
    consuming: Consuming,
    meter: Meter,
    has_published: bool,
    hears_of_cancels: bool,
}

/// The calls that a session makes return whether the channel is still open.
impl Channel {
    pub fn new(id: ChannelId, hears_of_cancels: bool) -> Self {
        Self {
            id,
            is_held_up: false,
            is_touched: false,
            state: State::Ready,
            deferred: VecDeque::new(),
            is_closing_quietly: false,
            last_declared: None,
            publishing: Publishing::default(),
            consuming: Consuming::default(),
            meter: Meter::default(),
            has_published: false,
            hears_of_cancels,
        }
    }

    /// Returns whether this is the first time since the last flush.
    pub fn touch(&mut self) -> bool {
        !std::mem::replace(&mut self.is_touched, true)
    }

    /// Whether it has something to do once the output has drained or publishes have been stored.
    pub fn needs_room(&self) -> bool {
        self.consuming.owes_window()
            || matches!(self.state, State::Ready | State::AwaitingCloseOk) && !self.deferred.is_empty()
    }

    #[inline]
    pub fn receive(
        &mut self,
        kind: Kind,
        payload: &[u8],
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<bool, Failure> {
        if self.deferred.is_empty() && matches!(self.state, State::Ready | State::AwaitingCloseOk) {
            self.handle(kind, payload, trunk, cx)?;
        } else {
            trunk.deferred_bytes += payload.len() + DEFERRED_OVERHEAD_BYTES;
            self.deferred.push_back((kind, Bytes::copy_from_slice(payload)));
        }
        Ok(self.is_open())
    }

    pub fn notify(&mut self, notice: Notice, trunk: &mut Trunk, cx: &Context<'_>) -> Result<bool, Failure> {
        match notice {
            _ if matches!(self.state, State::AwaitingCloseOk) => {}
            Notice::Stored(_) | Notice::NotStored(_) | Notice::Full(..) => {
                self.publishing.answered(&notice, self.id, trunk, cx.now);
            }
            Notice::Reply(message) => self.deliver_reply(&message, trunk),
            Notice::Settled | Notice::Demand(_) | Notice::News | Notice::LastBatch(_) | Notice::Standing(_) => {}
            Notice::Severed(queue) => self.consuming.sever(queue),
            Notice::Deliveries(id, parcels) => {
                self.deliver(id, &parcels, trunk, cx).map_err(|refusal| Failure { refusal, method: (0, 0) })?;
            }
            Notice::Hungry(id) => self.consuming.shared.hungry(id),
            Notice::Recalled(id) => self.consuming.shared.recalled(id),
            Notice::Cancelled(id) => self.cancelled_by_broker(id, trunk),
            Notice::Answer(answer) => match std::mem::replace(&mut self.state, State::Ready) {
                State::AwaitingAnswer { then, method, answers_left: left @ 2.. } => {
                    self.state = State::AwaitingAnswer { then, method, answers_left: left - 1 };
                }
                State::AwaitingAnswer { then, method, .. } => {
                    let id = id_of(&method);
                    self.answered(then, method, answer, trunk, cx.now)
                        .or_else(|refusal| self.refuse(refusal, id, trunk))?;
                }
                state => self.state = state,
            },
        }
        Ok(self.is_open())
    }

    pub fn flush(&mut self, trunk: &mut Trunk, cx: &Context<'_>) -> Result<bool, Failure> {
        if let State::AwaitingPublishes(queue) = self.state
            && queue.map_or(self.publishing.batches.is_all_stored(), |queue| {
                !self.publishing.batches.has_unstored_for(queue)
            })
        {
            self.state = State::Ready;
        }
        while matches!(self.state, State::Ready | State::AwaitingCloseOk)
            && trunk.has_publish_credit()
            && trunk.has_room_to_reply()
            && let Some((kind, payload)) = self.deferred.pop_front()
        {
            trunk.deferred_bytes -= payload.len() + DEFERRED_OVERHEAD_BYTES;
            trunk.input_ahead_bytes = trunk.deferred_bytes;
            self.handle(kind, &payload, trunk, cx)?;
        }
        if self.is_closing_quietly
            && self.deferred.is_empty()
            && matches!(self.state, State::Ready | State::AwaitingCloseOk)
        {
            let step = self.close(false, trunk);
            self.take_step(step, None, trunk);
        }
        self.send_gathered(trunk);
        self.is_touched = false;
        Ok(self.is_open())
    }

    pub fn close_with_connection(&mut self, trunk: &mut Trunk) {
        self.is_closing_quietly = true;
        self.send_gathered(trunk);
    }

    /// Ends the channel at once. What was complete has been sent on; what it holds is requeued.
    pub fn abandon(mut self, trunk: &mut Trunk) {
        self.detach(trunk);
        self.into_deferred(trunk);
    }

    /// Frames sent behind a close belong to the next channel with this number.
    pub fn into_deferred(self, trunk: &mut Trunk) -> VecDeque<(Kind, Bytes)> {
        trunk.happened(Happening::ChannelClosed(self.id.number));
        trunk.deferred_bytes -=
            self.deferred.iter().map(|(_, payload)| payload.len() + DEFERRED_OVERHEAD_BYTES).sum::<usize>();
        self.deferred
    }

    fn is_open(&self) -> bool {
        !matches!(self.state, State::Closed)
    }

    /// Sends what has gathered since the last flush.
    fn send_gathered(&mut self, trunk: &mut Trunk) {
        self.consuming.send_gathered(self.id, trunk);
        self.publishing.send_gathered(self.id, trunk);
        self.count_traffic(trunk);
    }

    #[inline]
    fn handle(&mut self, kind: Kind, payload: &[u8], trunk: &mut Trunk, cx: &Context<'_>) -> Result<(), Failure> {
        let outcome = match kind {
            _ if matches!(self.state, State::AwaitingCloseOk) => {
                self.handle_while_closing(kind, payload, trunk);
                Ok(())
            }
            Kind::Method => self.handle_method(payload, trunk, cx),
            Kind::Header => self.publishing.header(self.id, payload, trunk, cx),
            Kind::Body => self.publishing.body(self.id, payload, trunk, cx),
            Kind::Heartbeat => Err(Code::UnexpectedFrame.because(format!("a heartbeat on channel {}", self.id.number))),
        };
        outcome
            .or_else(|refusal| self.refuse(refusal, if kind == Kind::Method { id_of(payload) } else { PUBLISH }, trunk))
    }

    fn handle_while_closing(&mut self, kind: Kind, payload: &[u8], trunk: &mut Trunk) {
        match Method::decode(payload).ok().filter(|_| kind == Kind::Method) {
            Some(Method::ChannelCloseOk {}) => self.finish_closing(false, trunk),
            Some(Method::ChannelClose { .. }) => self.finish_closing(true, trunk),
            _ => {}
        }
    }

    #[inline]
    fn handle_method(&mut self, payload: &[u8], trunk: &mut Trunk, cx: &Context<'_>) -> Result<(), Refusal> {
        let method = Method::decode(payload)?;
        self.publishing.require_no_content_due()?;
        match method {
            Method::BasicPublish { immediate: true, .. } => Err(Code::NotImplemented.because("immediate=true")),
            Method::BasicPublish { exchange, key, mandatory, .. } => {
                self.publishing.begin(exchange, key, mandatory);
                Ok(())
            }
            Method::BasicAck { tag, multiple } => self.consuming.settle(tag, multiple, Verdict::Remove),
            Method::BasicNack { tag, multiple, requeue } => {
                self.consuming.settle(tag, multiple, if requeue { Verdict::Decline } else { Verdict::Reject })
            }
            Method::BasicReject { tag, requeue } => {
                self.consuming.settle(tag, false, if requeue { Verdict::Fail } else { Verdict::Reject })
            }
            _ => {
                self.send_gathered(trunk);
                let step = self.handle_request(method, trunk, cx)?;
                self.take_step(step, Some(payload), trunk);
                Ok(())
            }
        }
    }

    fn take_step(&mut self, step: Step, payload: Option<&[u8]>, trunk: &mut Trunk) {
        let method = || payload.map(Bytes::copy_from_slice);
        match step {
            Step::Done => {}
            Step::Asked(then) => self.take_step(Step::AskedAll(1, then), payload, trunk),
            Step::AskedAll(answers_left, then) => {
                self.state = State::AwaitingAnswer { then, method: method().unwrap_or_default(), answers_left };
            }
            Step::AfterPublishes(queue) => {
                self.state = State::AwaitingPublishes(queue);
                method().into_iter().for_each(|method| self.try_again(method, trunk));
            }
        }
    }

    fn try_again(&mut self, method: Bytes, trunk: &mut Trunk) {
        trunk.deferred_bytes += method.len() + DEFERRED_OVERHEAD_BYTES;
        self.deferred.push_front((Kind::Method, method));
    }

    fn handle_request(&mut self, method: Method<'_>, trunk: &mut Trunk, cx: &Context<'_>) -> Result<Step, Refusal> {
        let reply = match method {
            Method::ExchangeDeclare { .. }
            | Method::ExchangeDelete { .. }
            | Method::ExchangeBind { .. }
            | Method::ExchangeUnbind { .. }
            | Method::QueueBind { .. }
            | Method::QueueUnbind { .. } => return self.change_topology(method, trunk, cx),
            Method::QueueDeclare { .. } => return self.declare_queue(method, trunk, cx),
            Method::QueuePurge { queue, no_wait, .. } => return self.purge(queue, no_wait, trunk, cx),
            Method::QueueDelete { queue, if_unused, if_empty, no_wait, .. } => {
                let request = Request::Delete { if_unused, if_empty, by: trunk.principal.name.clone() };
                return self.delete_queue(queue, request, no_wait, trunk, cx);
            }
            Method::BasicConsume { .. } => return self.consume(method, trunk, cx),
            Method::BasicCancel { tag, no_wait } => return Ok(self.cancel(tag, no_wait, trunk)),
            Method::BasicGet { queue, no_ack, .. } => return self.get(queue, no_ack, trunk, cx),
            Method::TxSelect {} => return self.select_transactions(trunk),
            Method::TxCommit {} => return self.commit(trunk, cx),
            Method::TxRollback {} => return self.roll_back(trunk),
            Method::ChannelClose { .. } => return Ok(self.close(true, trunk)),

            Method::BasicQos { prefetch_bytes: 0, prefetch, global } => return Ok(self.qos(prefetch, global, trunk)),
            Method::BasicRecover { requeue: true } | Method::BasicRecoverAsync { requeue: true } => {
                self.consuming.recover();
                matches!(method, Method::BasicRecover { .. }).then_some(Method::BasicRecoverOk {})
            }
            Method::ConfirmSelect { no_wait } => {
                self.publishing.select_confirms()?;
                (!no_wait).then_some(Method::ConfirmSelectOk {})
            }
            Method::ChannelFlow { active: true } => Some(Method::ChannelFlowOk { active: true }),
            Method::AccessRequest { .. } => Some(Method::AccessRequestOk { ticket: 1 }),
            // Some clients answer the broker's `basic.cancel`.
            Method::BasicCancelOk { .. } => None,

            Method::BasicQos { prefetch_bytes, .. } => {
                return Err(Code::NotImplemented.because(format!("prefetch_size!=0 ({prefetch_bytes})")));
            }
            Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. } => {
                return Err(Code::NotImplemented.because("requeue=false"));
            }
            Method::ChannelFlow { .. } => return Err(Code::NotImplemented.because("active=false")),
            Method::ChannelOpen { .. } => return Err(Code::ChannelError.because("second 'channel.open' seen")),
            _ => return Err(Code::CommandInvalid.because("not a method that a client may send on a channel")),
        };
        Ok(self.reply(reply, trunk))
    }

    fn reply(&self, reply: Option<Method<'_>>, trunk: &mut Trunk) -> Step {
        reply.into_iter().for_each(|reply| trunk.send(self.id.number, reply));
        Step::Done
    }

    /// Asks a queue, once this channel's publishes to it have been stored.
    fn ask(&self, queue: QueueId, request: Request, then: Then, trunk: &mut Trunk) -> Step {
        if self.publishing.batches.has_unstored_for(queue) {
            return Step::AfterPublishes(Some(queue));
        }
        trunk.tell(queue, self.id, request);
        Step::Asked(then)
    }

    fn ask_all(&self, queues: &BTreeSet<QueueId>, request: Request, trunk: &mut Trunk) {
        queues.iter().for_each(|&queue| trunk.tell(queue, self.id, request.clone()));
    }

    fn propose(&self, change: Change, then: Then, trunk: &mut Trunk) -> Step {
        trunk.propose(self.id, change);
        Step::Asked(then)
    }

    /// `close-ok` means that the channel's publishes and acks are stored, and what it held is back in its queues.
    fn close(&mut self, is_answer: bool, trunk: &mut Trunk) -> Step {
        self.send_gathered(trunk);
        if !self.publishing.batches.is_all_stored() {
            return Step::AfterPublishes(None);
        }
        match self.detach(trunk) {
            0 => {
                self.finish_closing(is_answer, trunk);
                Step::Done
            }
            queues => Step::AskedAll(queues, Then::Detached { is_answer }),
        }
    }

    fn finish_closing(&mut self, is_answer: bool, trunk: &mut Trunk) {
        self.reply(is_answer.then_some(Method::ChannelCloseOk {}), trunk);
        self.state = State::Closed;
    }

    /// Returns how many queues will answer.
    fn detach(&mut self, trunk: &mut Trunk) -> usize {
        self.send_gathered(trunk);
        std::mem::take(&mut self.publishing).discard(trunk);
        for id in self.consuming.consumers.keys().copied().collect::<Vec<_>>() {
            self.announce_end_of(id, trunk);
        }
        let mut queues = std::mem::take(&mut self.consuming).queues();
        if let State::AwaitingAnswer { then: Then::Got { queue, .. }, .. } = self.state {
            queues.insert(queue);
        }
        self.ask_all(&queues, Request::Detach, trunk);
        queues.len()
    }

    #[cold]
    fn refuse(&mut self, refusal: Refusal, (class, method): MethodId, trunk: &mut Trunk) -> Result<(), Failure> {
        if refusal.code.ends_connection() {
            return Err(Failure { refusal, method: (class, method) });
        }
        self.detach(trunk);
        let text = reply_text(&refusal);
        tracing::warn!("closing channel {}: {text:?}", self.id.number);
        trunk.send(
            self.id.number,
            Method::ChannelClose { code: refusal.code as u16, text: text.as_bytes(), class, method },
        );
        self.state = State::AwaitingCloseOk;
        Ok(())
    }
}
