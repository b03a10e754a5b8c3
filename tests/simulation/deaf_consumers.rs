//! Consumers that hold a shard's budget for deliveries, which is 8 MiB in the simulator.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, join_all, select};
use leveret_protocols::amqp091::method::Method;
use leveret_server::Settings;
use leveret_tests::{Client, Ended, Incoming, SimNode, Simulation, settings, simulate};

use crate::pass_seconds;

const COUNT: u32 = 4;

/// With a deaf consumer that holds the queue's whole share.
async fn node_with_backlog(simulation: &Rc<Simulation>, kind: &str) -> (SimNode, Client) {
    let node = SimNode::start_with(simulation, 2, Settings { journal_bytes: 64 << 20, ..settings() });
    let mut deaf = node.connect().await.unwrap();
    deaf.declare("q", Some(kind)).await.unwrap();
    for _ in 0..COUNT {
        deaf.publish("q", &vec![0; 5 << 20], true).await.unwrap();
        assert!(matches!(deaf.next().await, Ok(Incoming::Confirm { .. })));
    }
    deaf.consume("q", 100, kind == "stream").await.unwrap();
    pass_seconds(1).await;
    (node, deaf)
}

async fn take_one(client: &mut Client) -> Result<(), Ended> {
    let Incoming::Delivery(delivery) = client.next().await? else { panic!("expected a delivery") };
    client.send(Method::BasicAck { tag: delivery.tag, multiple: false }).await
}

#[test]
fn a_deaf_consumer_is_closed_once_it_has_kept_another_waiting_and_nothing_is_lost() {
    for kind in ["classic", "quorum", "stream"] {
        simulate(1, async move |simulation| {
            let (node, mut deaf) = node_with_backlog(&simulation, kind).await;
            let mut reader = node.connect().await.unwrap();
            reader.consume("q", 100, kind == "stream").await.unwrap();
            assert!(matches!(select(pin!(reader.next()), pin!(pass_seconds(25))).await, Either::Right(_)));
            for _ in 0..COUNT {
                take_one(&mut reader).await.unwrap();
            }
            assert_eq!(take_one(&mut deaf).await, Err(Ended::HungUp));
        });
    }
}

#[test]
fn a_deaf_consumer_that_keeps_no_one_waiting_is_left_alone() {
    simulate(1, async |simulation| {
        let (_node, mut deaf) = node_with_backlog(&simulation, "classic").await;
        pass_seconds(300).await;
        for _ in 0..COUNT {
            take_one(&mut deaf).await.unwrap();
        }
    });
}

#[test]
fn slow_readers_take_turns_and_none_is_closed() {
    simulate(1, async |simulation| {
        let (node, first) = node_with_backlog(&simulation, "stream").await;
        let mut second = node.connect().await.unwrap();
        second.consume("q", 100, true).await.unwrap();
        join_all([first, second].map(async |mut reader| {
            for _ in 0..COUNT {
                pass_seconds(20).await;
                take_one(&mut reader).await.unwrap();
            }
        }))
        .await;
    });
}
