//! One session. Its frames take effect in the order sent: while a task waits for the node, later frames are deferred,
//! and the connection's other sessions go on.
//!
//! A task that has asked the node is run again with the answer, so each is written as the steps that are still missing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use leveret_broker::Name;
use leveret_broker::message::amqp10::{Datum, Items};
use leveret_broker::metadata::{Change, QueueId};
use leveret_broker::queue::{Answer, ChannelId, Notice, Request};
use leveret_broker::traffic::{Meter, Traffic};

use super::Fault;
use super::attaching::Progress;
use super::frame::{self, *};
use super::inbound::Inbound;
use super::outbound::Outbound;
use super::settling::Settling;
use super::transfers::Transfers;
use crate::trunk::Trunk;
use crate::{ChannelDescription, ConsumerDescription, Context, Happening, Headcount};

/// What a deferred frame costs beyond its body.
const DEFERRED_OVERHEAD_BYTES: usize = 64;

pub enum Task {
    Frame(Bytes),
    Attach(Bytes),
    /// With a fault, it is the node's wish, and the client's `detach` is yet to come.
    Detach {
        handle: u32,
        is_closed: bool,
        fault: Option<Fault>,
    },
    /// A management request, on the link with this handle.
    Request(u32, Bytes),
    Echo(u32),
    End {
        is_answer: bool,
    },
}

impl Task {
    fn deferred_bytes(&self) -> usize {
        if let Self::Frame(body) = self { body.len() + DEFERRED_OVERHEAD_BYTES } else { 0 }
    }
}

pub enum Step {
    Done,
    /// Only the last of so many answers counts.
    Asked(usize),
    /// To be tried again when a publish has been stored.
    AfterPublishes,
    AwaitingVerdict,
}

pub enum Role {
    Inbound(Inbound),
    Outbound(Outbound),
    /// It is yet to be attached, or the node has let go of it.
    Detached,
}

pub struct Link {
    /// Publishes and direct replies go by this. Consumers go by the session's, and have this incarnation as their id.
    pub id: ChannelId,
    pub name: Bytes,
    pub role: Role,
    /// It takes nothing more, and a task will detach it.
    pub has_failed: bool,
    /// The node has sent its `detach`.
    pub has_said_so: bool,
    /// It was made for the link, and goes with it.
    pub own_queue: Option<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Life {
    Open,
    /// The node has ended it, and ignores it until the client agrees.
    AwaitingEnd,
    Ended,
}

pub struct Session {
    pub id: ChannelId,
    pub is_touched: bool,
    pub(super) life: Life,
    pub(super) transfers: Transfers,
    pub(super) links: BTreeMap<u32, Link>,
    /// By incarnation.
    pub(super) handles: BTreeMap<u32, u32>,
    /// The links with something to flush.
    pub(super) touched: BTreeSet<u32>,
    /// Those that wait for the window or for the output to drain.
    held_up: BTreeSet<u32>,
    pub(super) settling: Settling,
    pub(super) progress: Progress,
    /// The first may be waiting, for what `step` says.
    tasks: VecDeque<Task>,
    step: Step,
    answer: Option<Answer>,
    pub(super) uncounted: Traffic,
    meter: Meter,
}

impl Session {
    pub fn begin(id: ChannelId, begin: Items<'_>, frame_max: u32, trunk: &mut Trunk) -> Result<Self, Fault> {
        let mut transfers = Transfers::new(id.number, frame_max);
        transfers.begun(begin)?;
        frame::put(trunk.output.open(), id.number, BEGIN, |fields| {
            transfers.put_begin(fields.put(Datum::Ushort(id.number)));
            fields.put(trunk.settings.max_links_per_session - 1);
        });
        let (links, handles, touched, held_up, settling, progress, tasks, uncounted, meter) = Default::default();
        let (life, step) = (Life::Open, Step::Done);
        Ok(Self {
            id,
            is_touched: true,
            life,
            transfers,
            links,
            handles,
            touched,
            held_up,
            settling,
            progress,
            tasks,
            step,
            answer: None,
            uncounted,
            meter,
        })
    }

    pub fn has_ended(&self) -> bool {
        self.life == Life::Ended
    }

    /// Whether it has something to do once the output has drained or publishes have been stored.
    pub fn needs_room(&self) -> bool {
        !self.held_up.is_empty() || matches!(self.step, Step::Done) && !self.tasks.is_empty()
    }

    #[inline]
    pub fn receive(
        &mut self,
        frame: Performative<'_>,
        body: &[u8],
        incarnation: &mut u32,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) {
        if self.tasks.is_empty() {
            self.handle(frame, body, trunk, cx).unwrap_or_else(|fault| self.fail(&fault, trunk));
            self.work(incarnation, trunk, cx);
        } else {
            let task = Task::Frame(Bytes::copy_from_slice(body));
            trunk.deferred_bytes += task.deferred_bytes();
            self.tasks.push_back(task);
        }
    }

    /// A task comes before the frames that are deferred, but behind one that waits.
    pub(super) fn plan(&mut self, task: Task) {
        let place = self.tasks.iter().take_while(|task| !matches!(task, Task::Frame(_))).count();
        self.tasks.insert(place, task);
    }

    #[inline]
    fn handle(
        &mut self,
        frame: Performative<'_>,
        body: &[u8],
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Fault> {
        match frame.code {
            END if self.life == Life::AwaitingEnd => self.life = Life::Ended,
            _ if self.life != Life::Open => {}
            TRANSFER => self.take_transfer(frame, trunk, cx)?,
            DISPOSITION => self.settling.dispose(frame.fields, &self.transfers, self.id, &mut self.uncounted, trunk)?,
            FLOW => self.take_flow(frame.fields, trunk)?,
            ATTACH => self.plan(Task::Attach(Bytes::copy_from_slice(body))),
            DETACH => {
                let [handle, closed] = frame.fields.fields();
                let handle = self.link(handle)?.0;
                self.plan(Task::Detach { handle, is_closed: closed.is_true(), fault: None });
            }
            _ => self.plan(Task::End { is_answer: true }),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn link(&mut self, handle: Datum<'_>) -> Result<(u32, &mut Link), Fault> {
        let handle = handle.to().ok_or_else(|| Fault::missing("handle"))?;
        let unknown = || Fault::new("amqp:session:unattached-handle", format!("Unattached link handle: {handle}"));
        let link = self.links.get_mut(&handle).ok_or_else(unknown)?;
        self.touched.insert(handle);
        Ok((handle, link))
    }

    fn take_flow(&mut self, flow: Items<'_>, trunk: &mut Trunk) -> Result<(), Fault> {
        self.transfers.flowed(flow, &mut trunk.output)?;
        let [_, _, _, _, handle, delivery_count, credit, _, drain, echo] = flow.fields();
        if handle.is_null() {
            echo.is_true().then(|| self.transfers.put_flow(None, &mut trunk.output));
            return Ok(());
        }
        let (handle, link) = self.link(handle)?;
        match &mut link.role {
            Role::Outbound(outbound) => outbound.flowed(delivery_count.to(), credit.to(), drain.is_true()),
            Role::Inbound(inbound) => inbound.flowed(delivery_count.to()),
            Role::Detached => {}
        }
        if echo.is_true() {
            self.plan(Task::Echo(handle));
        }
        Ok(())
    }

    /// Runs tasks until one must wait.
    #[inline]
    fn work(&mut self, incarnation: &mut u32, trunk: &mut Trunk, cx: &Context<'_>) {
        let may_run = |task: &mut Task, trunk: &Trunk| {
            !matches!(task, Task::Frame(_)) || trunk.has_publish_credit() && trunk.has_room_to_reply()
        };
        while matches!(self.step, Step::Done)
            && let Some(task) = self.tasks.pop_front_if(|task| may_run(task, trunk))
        {
            trunk.deferred_bytes -= task.deferred_bytes();
            match self.run(&task, incarnation, trunk, cx) {
                Ok(Step::Done) => self.progress = Progress::default(),
                Ok(step) => {
                    self.tasks.push_front(task);
                    self.step = step;
                }
                Err(fault) => self.fail(&fault, trunk),
            }
        }
    }

    fn run(&mut self, task: &Task, incarnation: &mut u32, trunk: &mut Trunk, cx: &Context<'_>) -> Result<Step, Fault> {
        let answer = self.answer.take();
        if !matches!(task, Task::Frame(_)) {
            self.send_gathered(trunk, cx);
        }
        match task {
            Task::Frame(body) => {
                trunk.input_ahead_bytes = trunk.deferred_bytes;
                self.handle(Performative::read(body)?, body, trunk, cx).map(|()| Step::Done)
            }
            Task::End { is_answer } => Ok(self.end(*is_answer, trunk, cx)),
            _ if self.life != Life::Open => Ok(Step::Done),
            Task::Attach(body) => self.attach(Performative::read(body)?.fields, answer, incarnation, trunk, cx),
            Task::Detach { handle, is_closed, fault } => {
                Ok(self.detach(*handle, *is_closed, fault.as_ref(), trunk, cx))
            }
            Task::Request(handle, request) => self.serve_request(*handle, request, answer, trunk, cx),
            Task::Echo(handle) => Ok(self.echo(*handle, answer, trunk)),
        }
    }

    pub(super) fn ask(&self, queue: QueueId, request: Request, trunk: &mut Trunk) -> Step {
        trunk.tell(queue, self.id, request);
        Step::Asked(1)
    }

    pub(super) fn propose(&self, change: Change, trunk: &mut Trunk) -> Step {
        trunk.propose(self.id, change);
        Step::Asked(1)
    }

    pub fn token_renewed(&mut self) {
        if let Step::AwaitingVerdict = self.step {
            (self.step, self.answer) = (Step::Done, Some(Answer::Done));
        }
    }

    pub fn notify(&mut self, to: ChannelId, notice: Notice, trunk: &mut Trunk, cx: &Context<'_>) {
        let incarnation = match &notice {
            Notice::Deliveries(id, _) | Notice::Recalled(id) | Notice::Cancelled(id) if to == self.id => id.0 as u32,
            _ => to.incarnation,
        };
        if let Some(&handle) = self.handles.get(&incarnation) {
            self.touched.insert(handle);
            return self.notify_link(handle, notice, trunk, cx);
        }
        match (notice, &mut self.step) {
            _ if to != self.id => {}
            (Notice::Severed(queue), _) => self.sever(queue),
            (Notice::Answer(_), Step::Asked(left @ 2..)) => *left -= 1,
            (Notice::Answer(answer), Step::Asked(_)) => (self.step, self.answer) = (Step::Done, Some(answer)),
            _ => {}
        }
    }

    fn notify_link(&mut self, handle: u32, notice: Notice, trunk: &mut Trunk, cx: &Context<'_>) {
        let outcome = match self.links.get_mut(&handle).map(|link| &mut link.role) {
            Some(Role::Inbound(inbound)) => {
                inbound.answered(&notice, self.id.number, &mut self.uncounted, trunk, cx);
                Ok(())
            }
            Some(Role::Outbound(outbound)) => outbound.notify(notice, trunk, cx),
            _ => Ok(()),
        };
        outcome.unwrap_or_else(|fault| self.fail_link(handle, fault));
        if let Step::AfterPublishes = self.step {
            self.step = Step::Done;
        }
    }

    pub fn flush(&mut self, incarnation: &mut u32, trunk: &mut Trunk, cx: &Context<'_>) {
        self.work(incarnation, trunk, cx);
        self.send_gathered(trunk, cx);
        // A link may have failed just now.
        self.work(incarnation, trunk, cx);
        if self.life == Life::Open {
            self.send_gathered(trunk, cx);
            self.transfers.keep_window(cx.alarm.is_none(), &mut trunk.output);
        }
        self.is_touched = false;
    }

    /// Sends what has gathered since the last flush.
    pub(super) fn send_gathered(&mut self, trunk: &mut Trunk, cx: &Context<'_>) {
        self.touched.append(&mut self.held_up);
        while let Some(handle) = self.touched.pop_first() {
            let Some(link) = self.links.get_mut(&handle) else { continue };
            match &mut link.role {
                Role::Inbound(inbound) => inbound.flush(handle, link.id, link.has_failed, &self.transfers, trunk),
                Role::Outbound(_) if link.has_failed => {}
                Role::Outbound(outbound) => {
                    match outbound.flush(
                        handle,
                        self.id,
                        &mut self.transfers,
                        &mut self.settling,
                        &mut self.uncounted,
                        trunk,
                    ) {
                        Ok(is_held_up) => self.held_up.extend(is_held_up.then_some(handle)),
                        Err(fault) => self.fail_link(handle, fault),
                    }
                }
                Role::Detached => {}
            }
        }
        self.settling.send(self.id, trunk);
        let traffic = std::mem::take(&mut self.uncounted);
        self.meter.add(cx.now.as_millis() as u64, &traffic);
        trunk.usage.traffic += &traffic;
    }

    pub fn end_with_connection(&mut self) {
        self.tasks.push_back(Task::End { is_answer: false });
    }

    /// Ends it at once. What was complete has been sent on; what it holds is requeued.
    pub fn abandon(mut self, trunk: &mut Trunk) {
        self.let_go(trunk);
        trunk.deferred_bytes -= self.tasks.iter().map(Task::deferred_bytes).sum::<usize>();
        trunk.happened(Happening::ChannelClosed(self.id.number));
    }

    pub fn consumers(&self) -> impl Iterator<Item = ConsumerDescription> {
        self.links
            .values()
            .filter_map(|link| if let Role::Outbound(it) = &link.role { it.consumer().cloned() } else { None })
    }

    fn inbound(&self) -> impl Iterator<Item = &Inbound> {
        self.links.values().filter_map(|link| if let Role::Inbound(it) = &link.role { Some(it) } else { None })
    }

    pub fn headcount(&self) -> Headcount {
        let publishers = self.inbound().filter(|it| it.is_publisher()).count() as u64;
        Headcount { connections: 0, channels: 1, consumers: self.consumers().count() as u64, publishers }
    }

    pub fn describe(&self, now_ms: u64) -> ChannelDescription {
        ChannelDescription {
            id: self.id,
            has_confirms: self.inbound().any(Inbound::is_publisher),
            is_transactional: false,
            prefetch: 0,
            global_prefetch: 0,
            unacked: self.settling.unacked.count(),
            unconfirmed: self.inbound().map(|it| u64::from(it.unconfirmed)).sum(),
            uncommitted_messages: 0,
            uncommitted_acks: 0,
            flow: self.meter.read(now_ms),
            consumers: self.consumers().collect(),
        }
    }
}
