//! More large messages at once than a shard has room for. The simulator's nodes have 8 MiB for them.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{join, join_all, select};
use leveret_protocols::amqp091::method::Method;
use leveret_server::Settings;
use leveret_tests::{Client, Ended, Fault, Incoming, SimNode, Simulation, settings, simulate};

use crate::{pass_seconds, seeds};

const MIB: usize = 1 << 20;
const CONFIRMED: Result<Incoming, Ended> = Ok(Incoming::Confirm { tag: 1, multiple: false });

async fn node_with_queue(simulation: &Rc<Simulation>) -> SimNode {
    let amqp = leveret_protocols::Settings { max_message_bytes: 4 * MIB, ..Default::default() };
    let node = SimNode::start_with(simulation, 1, Settings { amqp, journal_bytes: 32 << 20, ..settings() });
    node.connect().await.unwrap().declare("q", Some("classic")).await.unwrap();
    node
}

async fn clients(node: &SimNode, count: usize) -> Vec<Client> {
    join_all((0..count).map(async |_| node.connect().await.unwrap())).await
}

async fn select_transactions(client: &mut Client) {
    client.close_channel().await.unwrap();
    client.call(Method::ChannelOpen { reserved: b"" }).await.unwrap();
    client.call(Method::TxSelect {}).await.unwrap();
}

async fn require_confirm(client: &mut Client, bytes: usize) {
    client.publish("q", &vec![0; bytes], true).await.unwrap();
    assert_eq!(client.next().await, CONFIRMED);
}

#[test]
fn while_the_disk_hangs_most_of_a_flood_stays_with_its_publishers_and_afterwards_all_is_stored() {
    for seed in seeds(2) {
        simulate(seed, async |simulation| {
            let node = node_with_queue(&simulation).await;
            let (mut publishers, sent) = (clients(&node, 30).await, Cell::new(0));
            simulation.disk.set_fault(Some(Fault::Hang));
            let flood = join_all(publishers.iter_mut().map(async |publisher| {
                publisher.publish("q", &vec![0; MIB], true).await.unwrap();
                sent.set(sent.get() + 1);
                assert_eq!(publisher.next().await, CONFIRMED);
            }));
            let hang = async {
                pass_seconds(60).await;
                assert!(sent.get() <= 10, "{} have been taken in", sent.get());
                assert_eq!(node.connect().await.unwrap().declare("q", None).await, Ok(0));
                simulation.disk.set_fault(None);
            };
            join(flood, hang).await;
            assert_eq!(node.connect().await.unwrap().declare("q", None).await, Ok(30));
        });
    }
}

#[test]
fn clients_that_stop_half_way_are_closed_only_once_others_wait_for_their_room() {
    simulate(1, async |simulation| {
        let node = node_with_queue(&simulation).await;
        let (mut stalled, mut rests) = (clients(&node, 5).await, Vec::new());
        for client in &mut stalled {
            rests.push(client.begin_publish("q", &vec![0; 4 * MIB]).await.unwrap());
        }
        require_confirm(&mut node.connect().await.unwrap(), 100).await;
        pass_seconds(60).await;
        let mut resumed = stalled.remove(0);
        resumed.write(&rests[0]).await.unwrap();
        assert_eq!(resumed.next().await, CONFIRMED);

        let mut others = clients(&node, 12).await;
        let (stalling, honest) = others.split_at_mut(6);
        let stalls = join_all(stalling.iter_mut().map(async |it| it.begin_publish("q", &vec![0; 4 * MIB]).await));
        join(stalls, join_all(honest.iter_mut().map(|client| require_confirm(client, 4 * MIB)))).await;
        for client in &mut stalled {
            assert!(matches!(client.next().await, Err(Ended::Closed(320, why)) if why.contains("stalled")));
        }
    });
}

#[test]
fn a_transaction_too_large_to_wait_out_a_memory_alarm_is_ended() {
    simulate(1, async |simulation| {
        let node = node_with_queue(&simulation).await;
        let mut both = clients(&node, 2).await;
        for (client, count) in both.iter_mut().zip([1, 9]) {
            select_transactions(client).await;
            for _ in 0..count {
                client.publish("q", &vec![0; MIB], true).await.unwrap();
            }
        }
        simulation.resident_bytes.set(u64::MAX);
        assert!(matches!(both[1].next().await, Err(Ended::Closed(320, why)) if why.contains("low on memory")));
        select(pin!(both[0].next()), pin!(pass_seconds(60))).await;
        simulation.resident_bytes.set(0);
        both[0].call(Method::TxCommit {}).await.unwrap();
        assert_eq!(both[0].declare("q", None).await, Ok(1));
    });
}

#[test]
fn an_open_transaction_outlasts_a_flood_of_others() {
    simulate(1, async |simulation| {
        let node = node_with_queue(&simulation).await;
        let (mut patient, mut publishers) = (node.connect().await.unwrap(), clients(&node, 30).await);
        select_transactions(&mut patient).await;
        patient.publish("q", &vec![0; MIB / 2], true).await.unwrap();
        pass_seconds(1).await;
        simulation.disk.set_fault(Some(Fault::Hang));
        let hang = async {
            pass_seconds(20).await;
            simulation.disk.set_fault(None);
        };
        join(join_all(publishers.iter_mut().map(|publisher| require_confirm(publisher, MIB))), hang).await;
        patient.call(Method::TxCommit {}).await.unwrap();
        assert_eq!(patient.declare("q", None).await, Ok(31));
    });
}
