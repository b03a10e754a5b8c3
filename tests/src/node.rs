//! A node inside the simulation.

use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use leveret_engine::seam::{self, channel::Inbox};
use leveret_server::operations::{Operation, Outcome};
use leveret_server::{ClientListener, Listeners, Node, NodeError, Settings};

use crate::net::{Port, SimDoorbell};
use crate::scheduler::DEFAULT_HOST;
use crate::{Client, Ended, Machine, Simulation};

pub const STANDBY_PORT: u16 = 25673;
pub(crate) const DATA: &str = "/data";

/// The defaults, but with journal files of 64 KiB and little memory, so that a short run meets every kind of upkeep.
pub fn settings() -> Settings {
    Settings {
        data_directory: DATA.into(),
        amqp: Default::default(),
        first_start: Default::default(),
        links: Default::default(),
        standby: Default::default(),
        tokens: None,
        awaits_definitions: false,
        starts_paused: false,
        cluster: Default::default(),
        max_connections: usize::MAX,
        journal_bytes: 512 << 10,
        stream_cache_bytes: None,
        memory_limit_bytes: 512 << 10,
        disk_free_limit_bytes: 0,
        release_memory: |_| {},
    }
}

pub struct SimNode {
    pub machine: Rc<Machine>,
    node: Arc<Node>,
    shards: usize,
    port: Port,
    outcomes: Rc<Inbox<Result<(), NodeError>>>,
}

impl SimNode {
    pub fn start(simulation: &Rc<Simulation>) -> Self {
        Self::start_with(simulation, 2, settings())
    }

    pub fn start_with(simulation: &Rc<Simulation>, shards: usize, settings: Settings) -> Self {
        Self::start_on(&simulation.machine(DEFAULT_HOST), shards, settings)
    }

    pub fn start_on(machine: &Rc<Machine>, shards: usize, settings: Settings) -> Self {
        let peer_port = settings.cluster.address.as_ref().map(|address| address.port);
        let has_standby_port = settings.standby.is_listening;
        let node = Node::new(settings, (0..shards).map(|_| Box::new(SimDoorbell::default()) as _).collect());
        let (port, outcomes) = (Port::default(), Rc::<Inbox<_>>::default());
        for index in 0..shards {
            let (node, outcomes) = (node.clone(), outcomes.clone());
            let peers = peer_port.filter(|_| index == 0).map(|port| machine.listen(port));
            let listeners = (index == 0).then(|| Listeners {
                clients: vec![ClientListener { listener: port.listener(), doorway: None, is_for_streams: false }],
                peers,
                standbys: has_standby_port.then(|| machine.listen(STANDBY_PORT)).into_iter().collect(),
            });
            machine.spawn(async move {
                outcomes.push(match listeners {
                    Some(listeners) => node.run_first_shard(listeners, || {}).await,
                    None => node.run_other_shard(index).await,
                });
            });
        }
        Self { machine: machine.clone(), node, shards, port, outcomes }
    }

    /// A logged-in client with one channel open.
    pub async fn connect(&self) -> Result<Client, Ended> {
        self.connect_from(Ipv4Addr::LOCALHOST).await
    }

    pub async fn connect_from(&self, address: Ipv4Addr) -> Result<Client, Ended> {
        Client::open(self.port.connect(address)).await
    }

    /// Never returns if the node ends first.
    pub async fn operate(&self, operation: Operation) -> Result<Outcome, String> {
        let (reply, outcome) = mpsc::channel();
        self.node.operate(operation, move |outcome| drop(reply.send(outcome)));
        loop {
            match outcome.try_recv() {
                Ok(outcome) => return outcome,
                Err(_) => seam::sleep(Duration::from_millis(5)).await,
            }
        }
    }

    /// What has stopped a shard that was not asked to stop.
    pub fn failure(&self) -> Option<NodeError> {
        self.outcomes.pop()?.err()
    }

    /// Ends the process, and with it any write in the middle.
    pub fn kill(&self) {
        self.machine.kill();
    }

    pub fn cut_power(&self) {
        self.machine.cut_power();
    }

    pub async fn stop(&self) {
        self.node.stop();
        self.exit().await.expect("a clean stop");
    }

    /// Waits for the process to end: at the first shard that fails, or when all have stopped.
    pub async fn exit(&self) -> Result<(), NodeError> {
        let mut outcome = Ok(());
        for _ in 0..self.shards {
            outcome = self.outcomes.next().await;
            if outcome.is_err() {
                break;
            }
        }
        self.kill();
        outcome
    }
}
