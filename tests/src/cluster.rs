//! Nodes on machines of their own, called `n0`, `n1` and so on.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use leveret_engine::peer::{Address, Secret};
use leveret_engine::seam;
use leveret_server::operations::{Operation, Outcome, Status};
use leveret_server::{ClusterSettings, Seed, Settings};

use crate::{Client, Ended, Machine, SimNode, Simulation, random_below, settings};

const PEER_PORT: u16 = 25672;
const REPAIR_PATIENCE: Duration = Duration::from_secs(120);

pub struct SimCluster {
    pub simulation: Rc<Simulation>,
    pub machines: Vec<Rc<Machine>>,
    /// What each node starts with next.
    pub settings: RefCell<Vec<Settings>>,
    nodes: RefCell<Vec<Option<Rc<SimNode>>>>,
}

impl SimCluster {
    /// The first `founders` are listed, and the others join them. None is started yet.
    pub fn new(simulation: &Rc<Simulation>, founders: usize, size: usize) -> Rc<Self> {
        Self::at_site("n", simulation, founders, size)
    }

    /// Its machines are called after the site, in place of `n`.
    pub fn at_site(site: &str, simulation: &Rc<Simulation>, founders: usize, size: usize) -> Rc<Self> {
        let seed = |number: usize| {
            let address = Address { host: format!("{site}{number}"), port: PEER_PORT };
            Seed { name: format!("leveret@{}", address.host), address }
        };
        let settings_of = |number: usize| {
            let cluster = ClusterSettings {
                node_name: seed(number).name,
                address: Some(seed(number).address),
                seeds: (0..founders).map(seed).collect(),
                must_join: number >= founders,
                secrets: Arc::new(|| vec![Secret::new(b"the simulator's secret")]),
                ..ClusterSettings::default()
            };
            Settings { cluster, ..settings() }
        };
        Rc::new(Self {
            simulation: simulation.clone(),
            machines: (0..size).map(|number| simulation.machine(&seed(number).address.host)).collect(),
            settings: RefCell::new((0..size).map(settings_of).collect()),
            nodes: RefCell::new(vec![None; size]),
        })
    }

    pub async fn formed(simulation: &Rc<Simulation>, size: usize) -> Rc<Self> {
        let cluster = Self::new(simulation, size, size);
        (0..size).for_each(|number| cluster.start(number));
        cluster.await_whole().await;
        cluster
    }

    pub fn name(number: usize) -> String {
        format!("leveret@n{number}")
    }

    /// With one shard or two, so nodes differ from each other and from their own last run. Does nothing if it runs.
    pub fn start(&self, number: usize) {
        let start =
            || SimNode::start_on(&self.machines[number], 1 + random_below(2), self.settings.borrow()[number].clone());
        self.nodes.borrow_mut()[number].get_or_insert_with(|| Rc::new(start()));
    }

    /// `None` while it is down. A node that has failed by itself fails the test.
    pub fn running(&self, number: usize) -> Option<Rc<SimNode>> {
        let node = self.nodes.borrow()[number].clone()?;
        node.failure().inspect(|failure| panic!("n{number} failed: {failure}"));
        Some(node)
    }

    pub fn node(&self, number: usize) -> Rc<SimNode> {
        self.running(number).unwrap_or_else(|| panic!("n{number} is down"))
    }

    pub async fn connect(&self, number: usize) -> Result<Client, Ended> {
        self.running(number).ok_or(Ended::HungUp)?.connect().await
    }

    /// Counts it as down from now on. The caller ends it.
    pub fn take_down(&self, number: usize) -> Option<Rc<SimNode>> {
        self.running(number).and_then(|_| self.nodes.borrow_mut()[number].take())
    }

    pub fn kill(&self, number: usize) {
        self.take_down(number).inspect(|node| node.kill());
    }

    pub async fn status(&self, number: usize) -> Option<Status> {
        match self.running(number)?.operate(Operation::Status).await {
            Ok(Outcome::Status(status)) => Some(status),
            _ => None,
        }
    }

    /// No group may go on working, or talking, once it has nothing to do.
    pub async fn require_rest(&self, asked: usize) {
        let mut restless = Vec::new();
        for _ in 0..10 {
            seam::sleep(Duration::from_secs(3)).await;
            let Status { metadata, queues, .. } = self.status(asked).await.expect("it is a member");
            let groups = queues.into_iter().map(|queue| (queue.queue.name, queue.group));
            restless = groups.chain([(String::new(), metadata)]).filter(|(_, group)| !group.is_at_rest).collect();
            if restless.is_empty() {
                return;
            }
        }
        panic!("these never come to rest: {restless:?}");
    }

    /// Until every running node says that the cluster is whole, and counts just those.
    pub async fn await_whole(&self) -> Status {
        let deadline = seam::now() + REPAIR_PATIENCE;
        loop {
            let running: Vec<usize> =
                (0..self.machines.len()).filter(|number| self.running(*number).is_some()).collect();
            let mut statuses = Vec::new();
            for number in &running {
                statuses.push(self.status(*number).await);
            }
            let is_whole = |status: &Status| status.is_whole && status.nodes.len() == running.len();
            match statuses.iter().position(|status| !status.as_ref().is_some_and(is_whole)) {
                None => return statuses.pop().flatten().expect("some node runs"),
                Some(position) if seam::now() >= deadline => {
                    let mut status = statuses.swap_remove(position);
                    status.iter_mut().for_each(|status| status.queues.retain(|queue| !queue.group.is_whole));
                    panic!("the cluster did not repair itself; n{} says {status:?}", running[position]);
                }
                Some(_) => seam::sleep(Duration::from_millis(250)).await,
            }
        }
    }
}
