//! What can befall a cluster. Each fault undoes itself, except that only one node ever loses data.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use leveret_engine::seam;
use leveret_server::operations::{Operation, QueueName};
use leveret_tests::{Fault, SimCluster, random_below};

use super::pause_up_to;

const OPERATION_PATIENCE: Duration = Duration::from_secs(3);

pub struct Faults<'a> {
    cluster: &'a SimCluster,
    /// The node whose disk may rot or be wiped.
    pub victim: usize,
    pub has_lost_data: &'a Cell<bool>,
    /// Nodes that a fault has in hand.
    busy: RefCell<BTreeSet<usize>>,
    /// One removal from each queue, and only from one with four members, leaves a majority that the victim is not in.
    shrunk: RefCell<BTreeSet<&'static str>>,
}

impl<'a> Faults<'a> {
    pub fn new(cluster: &'a SimCluster, victim: usize, has_lost_data: &'a Cell<bool>) -> Self {
        Self { cluster, victim, has_lost_data, busy: RefCell::default(), shrunk: RefCell::default() }
    }

    pub async fn strike(&self) {
        let (cluster, kind) = (self.cluster, random_below(16));
        let number = if matches!(kind, 0..=2) { self.victim } else { random_below(cluster.machines.len()) };
        if !self.busy.borrow_mut().insert(number) {
            return;
        }
        let (machine, network) = (&cluster.machines[number], &cluster.simulation.network);
        let other = &cluster.machines[(number + 1 + random_below(cluster.machines.len() - 1)) % cluster.machines.len()];
        let say = |what: &str| tracing::info!("FAULT on n{number}: {what}");
        let outage = pause_up_to([100, 1500, 4000, 7000][random_below(4)]);
        match kind {
            0 => {
                say("wipe");
                self.has_lost_data.set(true);
                cluster.kill(number);
                machine.wipe();
                outage.await;
            }
            1 | 2 => {
                say("rot");
                self.rot();
                if kind == 2 {
                    cluster.kill(number);
                }
            }
            3 | 4 => {
                say("kill");
                cluster.kill(number);
                outage.await;
            }
            5 => {
                say("power cut");
                cluster.take_down(number).inspect(|node| node.cut_power());
                outage.await;
            }
            6 => {
                say("stop");
                if let Some(node) = cluster.take_down(number) {
                    node.stop().await;
                }
                outage.await;
            }
            7 => {
                say("freeze");
                machine.freeze();
                outage.await;
                machine.thaw();
            }
            8..=10 => {
                say(&format!(
                    "{} {}",
                    ["isolated, also from", "cut both ways from", "cut one way to"][kind - 8],
                    other.host
                ));
                match kind {
                    8 => network.isolate(machine),
                    9 => network.cut_both_ways(machine, other),
                    _ => network.cut(machine, other),
                }
                outage.await;
                say("healed");
                network.heal_all();
            }
            11 => {
                say("resets");
                for _ in 0..10 {
                    network.reset_random_connection();
                    pause_up_to(200).await;
                }
            }
            12 => {
                say("disk hangs");
                machine.disk.set_fault(Some(Fault::Hang));
                outage.await;
                machine.disk.set_fault(None);
            }
            13 if self.busy.borrow().len() == 1 => {
                say("every node loses power");
                self.black_out();
            }
            _ => self.operate(number).await,
        }
        cluster.start(number);
        self.busy.borrow_mut().remove(&number);
    }

    pub fn black_out(&self) {
        let running =
            (0..self.cluster.machines.len()).filter_map(|number| Some((number, self.cluster.take_down(number)?)));
        for (number, node) in running.collect::<Vec<_>>() {
            node.cut_power();
            self.cluster.start(number);
        }
    }

    /// In the queues' stores, and where something has been written.
    fn rot(&self) {
        let disk = &self.cluster.machines[self.victim].disk;
        let files: Vec<_> =
            disk.files("/store").into_iter().filter(|path| !path.to_string_lossy().contains("checkpoint")).collect();
        for _ in 0..files.len().min(1 + random_below(3)) {
            self.has_lost_data.set(true);
            disk.with_file(&files[random_below(files.len())], |bytes| {
                let written = bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0);
                bytes[random_below(written + 1)] ^= 1 << random_below(8);
            });
        }
    }

    /// Whether these succeed depends on the other faults.
    async fn operate(&self, number: usize) {
        let Some(asked) = self.cluster.running(number) else { return };
        let operate = async |operation: Operation| {
            tracing::info!("FAULT on n{number}: {operation:?}");
            seam::timeout_at(seam::now() + OPERATION_PATIENCE, asked.operate(operation)).await
        };
        let name = ["work", "archive", "stream"][random_below(3)];
        let (queue, node) = (
            QueueName { vhost: "/".into(), name: name.into() },
            SimCluster::name(random_below(self.cluster.machines.len())),
        );
        match random_below(4) {
            0 => _ = operate(Operation::Rebalance).await,
            1 => {
                operate(Operation::Drain).await;
                pause_up_to(2000).await;
                // A restart revives it, even if the drain is still on its way.
                self.cluster.kill(number);
            }
            _ => {
                let added = operate(Operation::AddMember { queue: queue.clone(), node }).await;
                let has_grown = matches!(added, Some(Ok(leveret_server::operations::Outcome::Members(changes))) if !changes.changed.is_empty());
                if has_grown && self.shrunk.borrow_mut().insert(name) {
                    pause_up_to(500).await;
                    operate(Operation::RemoveMember {
                        queue,
                        node: SimCluster::name(random_below(self.cluster.machines.len())),
                    })
                    .await;
                }
            }
        }
    }
}
