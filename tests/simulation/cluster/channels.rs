//! A channel's methods keep their meaning while queues or consumers are out of reach.

use std::time::Duration;

use leveret_broker::message::Table;
use leveret_engine::seam;
use leveret_protocols::amqp091::method::Method;
use leveret_tests::{Client, Ended, Incoming, SimCluster, simulate};

use crate::{pass_seconds, seeds};

fn consume(queue: &'static str, exclusive: bool) -> Method<'static> {
    let (queue, arguments, [no_local, no_ack, no_wait]) = (queue.as_bytes(), Table::default(), [false; 3]);
    Method::BasicConsume { ticket: 0, queue, tag: queue, no_local, no_ack, exclusive, no_wait, arguments }
}

async fn next_delivery(client: &mut Client) -> Option<Vec<u8>> {
    loop {
        if let Incoming::Delivery(delivery) =
            seam::timeout_at(seam::now() + Duration::from_secs(4), client.next()).await?.unwrap()
        {
            return Some(delivery.body);
        }
    }
}

#[test]
fn a_new_leader_hears_of_every_consumer_before_it_deletes_or_admits_another() {
    for seed in seeds(12) {
        simulate(seed, async move |simulation| {
            let cluster = SimCluster::formed(&simulation, 3).await;
            cluster.connect(0).await.unwrap().declare("q", Some("quorum")).await.unwrap();
            let (mut owner, mut rival) = (cluster.connect(1).await.unwrap(), cluster.connect(2).await.unwrap());
            owner.call(consume("q", true)).await.unwrap();
            cluster.kill(0);
            let delete =
                Method::QueueDelete { ticket: 0, queue: b"q", if_unused: true, if_empty: false, no_wait: false };
            let (method, code) = if seed % 2 == 0 { (delete, 406) } else { (consume("q", true), 403) };
            assert!(matches!(rival.call(method).await, Err(Ended::Closed(found, _)) if found == code));
        });
    }
}

#[test]
fn an_auto_delete_queue_waits_for_a_consumer_that_is_away_when_the_other_cancels() {
    simulate(1, async |simulation| {
        let cluster = SimCluster::formed(&simulation, 3).await;
        let (mut near, mut far) = (cluster.connect(0).await.unwrap(), cluster.connect(2).await.unwrap());
        let (arguments, [passive, exclusive, no_wait]) = (Table::default(), [false; 3]);
        let declare = Method::QueueDeclare {
            ticket: 0,
            queue: b"q",
            passive,
            durable: true,
            exclusive,
            auto_delete: true,
            no_wait,
            arguments,
        };
        near.call(declare).await.unwrap();
        near.call(consume("q", false)).await.unwrap();
        far.call(consume("q", false)).await.unwrap();
        simulation.network.isolate(&cluster.machines[2]);
        pass_seconds(2).await;
        near.call(Method::BasicCancel { tag: b"q", no_wait: false }).await.unwrap();
        simulation.network.heal_all();
        pass_seconds(70).await;
        near.publish("q", b"still there", true).await.unwrap();
        assert_eq!(next_delivery(&mut far).await.unwrap(), b"still there");
        far.close_channel().await.unwrap();
        assert!(cluster.status(1).await.unwrap().queues.is_empty());
    });
}

#[test]
fn a_queue_without_a_majority_holds_up_neither_a_shared_prefetch_nor_methods_on_another() {
    simulate(1, async |simulation| {
        let cluster = SimCluster::formed(&simulation, 3).await;
        cluster.connect(1).await.unwrap().declare("away", Some("quorum")).await.unwrap();
        let mut client = cluster.connect(0).await.unwrap();
        client.declare("own", Some("classic")).await.unwrap();
        client.call(Method::BasicQos { prefetch_bytes: 0, prefetch: 5, global: true }).await.unwrap();
        client.call(consume("away", false)).await.unwrap();
        pass_seconds(1).await;
        (1..3).for_each(|number| cluster.kill(number));
        client.publish("away", b"waits", true).await.unwrap();
        client.publish("own", b"passes", true).await.unwrap();
        client.call(consume("own", false)).await.unwrap();
        assert_eq!(next_delivery(&mut client).await.unwrap(), b"passes");
    });
}

#[test]
fn a_fan_out_of_more_than_a_wire_has_room_for_arrives_whole() {
    simulate(1, async |simulation| {
        let cluster = SimCluster::new(&simulation, 2, 2);
        cluster.settings.borrow_mut().iter_mut().for_each(|settings| settings.memory_limit_bytes = 1 << 30);
        (0..2).for_each(|number| cluster.start(number));
        cluster.await_whole().await;
        let (mut home, mut far) = (cluster.connect(0).await.unwrap(), cluster.connect(1).await.unwrap());
        for name in ["a", "b", "c"] {
            home.declare(name, Some("classic")).await.unwrap();
            let (queue, arguments) = (name.as_bytes(), Table::default());
            home.call(Method::QueueBind {
                ticket: 0,
                queue,
                exchange: b"amq.fanout",
                key: b"",
                no_wait: false,
                arguments,
            })
            .await
            .unwrap();
        }
        far.publish_to("amq.fanout", "", &vec![7; 5 << 20], true).await.unwrap();
        far.close_channel().await.unwrap();
        for name in ["a", "b", "c"] {
            assert_eq!(home.declare(name, None).await, Ok(1));
        }
    });
}
