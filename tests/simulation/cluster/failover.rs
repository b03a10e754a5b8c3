//! What clients on the surviving nodes see of a failure.

use std::time::Duration;

use futures_util::future::join;
use leveret_broker::message::Table;
use leveret_engine::seam;
use leveret_protocols::amqp091::method::Method;
use leveret_tests::{Client, Delivery, Ended, Fault, Incoming, SimCluster, simulate};

use super::traffic::Traffic;
use crate::{pass_seconds, seeds};

async fn deliveries(client: &mut Client) -> Vec<Delivery> {
    let mut all = Vec::new();
    while let Some(incoming) = seam::timeout_at(seam::now() + Duration::from_secs(4), client.next()).await {
        if let Incoming::Delivery(delivery) = incoming.unwrap() {
            all.push(delivery);
        }
    }
    all
}

fn bodies(deliveries: &[Delivery]) -> Vec<u8> {
    deliveries.iter().map(|delivery| delivery.body[0]).collect()
}

async fn leader_of(cluster: &SimCluster, asked: usize) -> (Option<String>, u64) {
    let group = cluster.status(asked).await.unwrap().queues.remove(0).group;
    (group.leader, group.term)
}

#[test]
fn a_consumer_keeps_what_it_holds_and_acks_made_meanwhile_count() {
    for seed in seeds(12) {
        simulate(seed, async move |simulation| {
            let cluster = SimCluster::formed(&simulation, 3).await;
            let mut declarer = cluster.connect(0).await.unwrap();
            declarer.declare("q", Some("quorum")).await.unwrap();
            assert_eq!(leader_of(&cluster, 1).await.0, Some(SimCluster::name(0)));
            for body in 0..10 {
                declarer.publish("q", &[body], true).await.unwrap();
            }
            let (mut holder, mut other) = (cluster.connect(1).await.unwrap(), cluster.connect(2).await.unwrap());
            holder.consume("q", 5, false).await.unwrap();
            assert_eq!(bodies(&deliveries(&mut holder).await), [0, 1, 2, 3, 4]);
            other.consume("q", 100, false).await.unwrap();
            assert_eq!(bodies(&deliveries(&mut other).await), [5, 6, 7, 8, 9]);

            match seed % 3 {
                0 => cluster.kill(0),
                1 => cluster.machines[0].freeze(),
                _ => cluster.take_down(0).unwrap().stop().await,
            }
            holder.send(Method::BasicAck { tag: 2, multiple: true }).await.unwrap();
            assert_eq!(join(deliveries(&mut holder), deliveries(&mut other)).await, (Vec::new(), Vec::new()));

            holder.send(Method::BasicAck { tag: 3, multiple: false }).await.unwrap();
            holder.close_channel().await.unwrap();
            let requeued = deliveries(&mut other).await;
            assert_eq!(bodies(&requeued), [3, 4]);
            assert!(requeued.iter().all(|delivery| delivery.is_redelivered));
        });
    }
}

#[test]
fn a_leader_whose_disk_hangs_steps_down() {
    simulate(1, async |simulation| {
        let (cluster, queue) = (SimCluster::formed(&simulation, 3).await, Traffic::new("work", "quorum"));
        cluster.connect(0).await.unwrap().declare(queue.name, Some(queue.kind)).await.unwrap();
        let hang = async {
            cluster.machines[0].disk.set_fault(Some(Fault::Hang));
            pass_seconds(15).await;
            assert!(leader_of(&cluster, 1).await.0.is_some_and(|leader| leader != SimCluster::name(0)));
            queue.should_end.set(true);
        };
        join(hang, queue.keep_publishing(&cluster, 0)).await;
        assert!(queue.confirmed() > 0);
        queue.audit(cluster.connect(1).await.unwrap()).await;
    });
}

#[test]
fn a_node_that_comes_and_goes_causes_no_election() {
    simulate(1, async |simulation| {
        let (cluster, queue) = (SimCluster::formed(&simulation, 3).await, Traffic::new("work", "quorum"));
        cluster.connect(0).await.unwrap().declare(queue.name, Some(queue.kind)).await.unwrap();
        let before = leader_of(&cluster, 0).await;
        let flap = async {
            for _ in 0..5 {
                simulation.network.isolate(&cluster.machines[2]);
                pass_seconds(4).await;
                simulation.network.heal_all();
                pass_seconds(2).await;
            }
            queue.should_end.set(true);
        };
        join(flap, queue.keep_publishing(&cluster, 2)).await;
        assert_eq!(leader_of(&cluster, 0).await, before);
    });
}

#[test]
fn a_node_that_restarts_alone_still_knows_the_last_change() {
    simulate(1, async |simulation| {
        let cluster = SimCluster::formed(&simulation, 3).await;
        cluster.connect(1).await.unwrap().declare("own", Some("classic")).await.unwrap();
        pass_seconds(1).await;
        (0..3).for_each(|number| cluster.kill(number));
        cluster.start(1);
        assert_eq!(cluster.connect(1).await.unwrap().declare("own", None).await, Ok(0));
    });
}

#[test]
fn short_lived_queues_go_only_when_their_clients_have_been_away_for_long() {
    simulate(1, async |simulation| {
        let cluster = SimCluster::formed(&simulation, 3).await;
        let declare = |queue: &'static [u8], exclusive: bool| Method::QueueDeclare {
            ticket: 0,
            queue,
            passive: false,
            durable: !exclusive,
            exclusive,
            auto_delete: !exclusive,
            no_wait: false,
            arguments: Table::default(),
        };
        cluster.connect(0).await.unwrap().call(declare(b"auto-delete", false)).await.unwrap();
        let mut client = cluster.connect(2).await.unwrap();
        client.call(declare(b"exclusive", true)).await.unwrap();
        client.consume("auto-delete", 1, false).await.unwrap();

        cluster.machines[2].freeze();
        pass_seconds(50).await;
        assert_eq!(cluster.status(1).await.unwrap().queues.len(), 2);
        pass_seconds(20).await;
        assert!(matches!(
            cluster.connect(1).await.unwrap().declare("exclusive", None).await,
            Err(Ended::Closed(404, _))
        ));
        assert!(cluster.status(1).await.unwrap().queues.is_empty());
    });
}

#[test]
fn a_minority_refuses_to_delete_a_queue_and_keeps_its_messages() {
    simulate(1, async |simulation| {
        let cluster = SimCluster::formed(&simulation, 3).await;
        let mut client = cluster.connect(0).await.unwrap();
        client.declare("own", Some("classic")).await.unwrap();
        simulation.network.isolate(&cluster.machines[0]);
        pass_seconds(2).await;
        let mut publisher = cluster.connect(0).await.unwrap();
        let publish = async {
            pass_seconds(1).await;
            publisher.publish("own", b"during the attempt", true).await.unwrap();
            publisher.next().await
        };
        let (deleted, confirmed) = join(client.delete("own"), publish).await;
        assert!(matches!(deleted, Err(Ended::Closed(541, text)) if text.contains("nothing was changed")));
        assert!(matches!(confirmed, Ok(Incoming::Confirm { .. })));
        simulation.network.heal_all();
        cluster.await_whole().await;
        assert_eq!(cluster.connect(1).await.unwrap().declare("own", None).await, Ok(1));
    });
}

#[test]
fn one_nodes_alarm_blocks_the_publishers_of_all_until_it_clears_or_the_node_goes() {
    simulate(1, async |simulation| {
        let cluster = SimCluster::formed(&simulation, 3).await;
        let mut client = cluster.connect(0).await.unwrap();
        client.declare("q", Some("quorum")).await.unwrap();
        cluster.machines[2].resident_bytes.set(u64::MAX);
        pass_seconds(1).await;
        client.publish("q", b"held up", true).await.unwrap();
        assert_eq!(client.next().await, Ok(Incoming::Blocked("low on memory".to_owned())));
        cluster.kill(2);
        assert_eq!(client.next().await, Ok(Incoming::Unblocked));
    });
}

#[test]
fn idle_groups_come_to_rest_while_a_node_is_down_and_after_it_is_back() {
    for seed in seeds(4) {
        simulate(seed, async |simulation| {
            let cluster = SimCluster::formed(&simulation, 3).await;
            for number in 0..12 {
                let (mut client, name) = (cluster.connect(number % 3).await.unwrap(), format!("q{number}"));
                client.declare(&name, Some("quorum")).await.unwrap();
                client.publish(&name, b"kept", true).await.unwrap();
                client.next().await.unwrap();
            }
            cluster.require_rest(0).await;
            for is_clean in [false, true] {
                match is_clean {
                    true => cluster.take_down(2).unwrap().stop().await,
                    false => cluster.kill(2),
                }
                cluster.require_rest(0).await;
                cluster.start(2);
                cluster.await_whole().await;
                cluster.require_rest(0).await;
            }
        });
    }
}

#[test]
fn a_queue_serves_however_long_any_write_of_its_election_takes() {
    for seed in seeds(1) {
        simulate(seed, async |simulation| {
            let cluster = SimCluster::formed(&simulation, 1).await;
            let (disk, queues) = (&cluster.machines[0].disk, ["q0", "q1", "q2", "q3", "q4", "q5"]);
            let mut client = cluster.connect(0).await.unwrap();
            for queue in queues {
                client.declare(queue, Some("quorum")).await.unwrap();
            }
            // Empty queues get no leader at a start, but only once they are needed.
            cluster.take_down(0).unwrap().stop().await;
            cluster.start(0);
            let mut client = cluster.connect(0).await.unwrap();
            for (write, queue) in (0..).zip(queues) {
                pass_seconds(3).await;
                let deadline = seam::now() + Duration::from_secs(20);
                let stall = async {
                    seam::timeout_at(deadline, disk.hang_after(write)).await.expect("the queue writes that often");
                    pass_seconds(4).await;
                    disk.set_fault(None);
                };
                let work = async {
                    for _ in queues {
                        client.publish(queue, b"x", true).await.unwrap();
                    }
                };
                let (_, served) = join(stall, seam::timeout_at(deadline, work)).await;
                assert!(served.is_some(), "the queue does not serve after write {write} was slow");
            }
        });
    }
}
