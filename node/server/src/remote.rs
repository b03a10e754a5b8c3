//! A node as other threads use it. Each call is a letter to the first shard, and needs no particular runtime.

use std::rc::Rc;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;

use futures_channel::oneshot;
use leveret_broker::access::Principal;
use leveret_broker::event::Event;
use leveret_broker::metadata::{Command, Metadata, Provision, QueueId, SiteChange, Vhost};
use leveret_broker::queue::{Answer, Request};
use leveret_broker::{Code, Name, Refusal};
use leveret_engine::seam;

use crate::Settings;
use crate::caller::{Caller, Taken};
use crate::handling::{self, Afterwards, Browsed};
use crate::inspection::{self, Findings, Health, Inquiry, Process};
use crate::moving_back::{self, MovedBack};
use crate::node::{FIRST_SHARD, Letter, Node, NodeError};
use crate::operations::{self, Operation, Outcome};
use crate::progress::Step;
use crate::shard::Shard;

impl Node {
    fn tell(&self, task: impl FnOnce(Rc<Shard>) + Send + 'static) {
        self.mailboxes[FIRST_SHARD].post([Letter::Task(Box::new(task))]);
    }

    /// The task goes on even if the caller stops waiting.
    async fn run<T: Send + 'static, Task: Future<Output = Result<T, Refusal>> + 'static>(
        &self,
        task: impl FnOnce(Rc<Shard>) -> Task + Send + 'static,
    ) -> Result<T, Refusal> {
        let (reply, outcome) = oneshot::channel();
        self.tell(move |shard| seam::spawn(async move { drop(reply.send(task(shard).await)) }));
        outcome.await.unwrap_or_else(|_| Err(Code::InternalError.because("the node is stopping")))
    }

    /// For what only a site that serves may do to messages.
    async fn run_as_primary<T: Send + 'static, Task: Future<Output = Result<T, Refusal>> + 'static>(
        &self,
        task: impl FnOnce(Rc<Shard>) -> Task + Send + 'static,
    ) -> Result<T, Refusal> {
        self.metadata().site().role.require_primary()?;
        self.run(task).await
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn id(&self) -> u64 {
        self.identity().id
    }

    /// As this node's clients find it now. Empty until the node has found its cluster.
    pub fn metadata(&self) -> Metadata {
        self.current_view().metadata
    }

    /// Begins a clean stop.
    pub fn stop(&self) {
        self.mailboxes[FIRST_SHARD].post([Letter::Step(Step::Stop)]);
    }

    /// While paused, the node takes no clients and leads nothing that another can. A restart forgets it.
    pub fn pause(&self, is_paused: bool) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.post([Letter::Pause(is_paused)]));
    }

    /// Returns once a node that [awaits definitions](Settings::awaits_definitions) can be given them.
    pub async fn await_cluster(&self) -> Result<(), Refusal> {
        self.run(async |shard| {
            shard.progress.until(|progress| progress.has_cluster.get()).await;
            Ok(())
        })
        .await
    }

    /// Such a node then serves clients, or ends with that error.
    pub fn definitions_loaded(&self, outcome: Result<(), String>) {
        self.tell(|shard| match outcome {
            Ok(()) => shard.progress.take(Step::DefinitionsLoaded),
            Err(reason) => shard.fail(NodeError::Refused(reason)),
        });
    }

    pub fn set_memory_limit(&self, bytes: u64) {
        self.memory_limit_bytes.store(bytes, Ordering::Relaxed);
    }

    pub fn set_disk_free_limit(&self, bytes: u64) {
        self.disk_free_limit_bytes.store(bytes, Ordering::Relaxed);
    }

    pub fn describe_process(&self, change: impl FnOnce(&mut Process)) {
        change(&mut self.process.lock().unwrap_or_else(PoisonError::into_inner));
    }

    pub fn process(&self) -> Process {
        self.process.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn announce(&self, event: Event) {
        self.tell(|shard| shard.announce(|| event));
    }

    /// `reply` runs on the first shard, and is dropped if the node stops first.
    pub fn operate(&self, operation: Operation, reply: impl FnOnce(Result<Outcome, String>) + Send + 'static) {
        self.tell(|shard| seam::spawn(async move { reply(operations::operate(&shard, operation).await) }));
    }

    pub async fn health(&self) -> Result<Health, Refusal> {
        self.run(async |shard| Ok(inspection::health(&shard))).await
    }

    /// Why publishers are blocked, if they are.
    pub async fn alarm(&self) -> Result<Option<&'static str>, Refusal> {
        self.run(async |shard| Ok(shard.alarms.in_force.get().map(|alarm| alarm.reason()))).await
    }

    pub async fn inspect_node(&self, inquiry: Inquiry) -> Result<Findings, Refusal> {
        self.run(async |shard| Ok(inspection::of_node(shard, inquiry).await)).await
    }

    /// Nodes that are out of reach are left out.
    pub async fn inspect_cluster(&self, inquiry: Inquiry) -> Result<Vec<Findings>, Refusal> {
        self.run(async |shard| Ok(inspection::of_cluster(shard, inquiry).await)).await
    }

    /// Makes all the changes or none, and returns once every node in reach shows them.
    pub async fn provide(&self, by: Name, provisions: Vec<Provision>) -> Result<(), Refusal> {
        self.run(async |shard| shard.commit(by, Command::Provide(provisions)).await).await
    }

    /// For a request that is answered and leaves nothing behind: a count, a purge or a deletion.
    pub async fn ask_queue(&self, queue: QueueId, request: Request) -> Result<Answer, Refusal> {
        self.run_as_primary(async move |shard| Caller::new(&shard).ask(queue, request).await).await
    }

    /// For a backup or a restore, whatever the site's role. Calls with the same `channel` come from the same one.
    pub async fn ask_queue_as(&self, channel: u64, queue: QueueId, request: Request) -> Result<Answer, Refusal> {
        let connection = (channel >> 16) * self.shards() as u64 + FIRST_SHARD as u64;
        self.run(async move |shard| {
            let caller = Caller::numbered(&shard, connection);
            if request == Request::Untap {
                caller.send(queue, request);
                return Ok(Answer::Done);
            }
            caller.ask(queue, request).await
        })
        .await
    }

    pub async fn change_site(&self, change: SiteChange) -> Result<(), Refusal> {
        self.run(async |shard| shard.change_site(change).await).await
    }

    /// Returns whether it reached any queue, once all of those have stored it.
    pub async fn publish_item(&self, by: Principal, vhost: Vhost, item: Vec<u8>) -> Result<bool, Refusal> {
        self.run_as_primary(|shard| handling::publish(shard, by, vhost, item)).await
    }

    pub async fn get(&self, queue: QueueId, count: u64, afterwards: Afterwards) -> Result<Taken, Refusal> {
        self.run_as_primary(move |shard| handling::get(shard, queue, count, afterwards)).await
    }

    pub async fn browse(&self, queue: QueueId, from: u64, count: u64) -> Result<Browsed, Refusal> {
        self.run_as_primary(move |shard| handling::browse(shard, queue, from, count)).await
    }

    pub async fn move_back(
        &self,
        by: Principal,
        vhost: Vhost,
        queue: QueueId,
        count: u64,
    ) -> Result<MovedBack, Refusal> {
        self.run_as_primary(move |shard| moving_back::move_back(shard, by, vhost, queue, count)).await
    }
}
