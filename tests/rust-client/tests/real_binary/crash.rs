//! SIGKILL while publishes are in flight.

use std::collections::BTreeSet;

use amqprs::BasicProperties;

use crate::client::{Client, QUEUE_TYPES};
use crate::node::{Node, folder};

const WINDOW: usize = 500;
/// How many messages each life of the node is sent.
const LIVES: [u64; 3] = [700, 9_000, 4_000];
const LAST: &[u8] = b"last";

/// Messages take turns among the queues.
fn queue_of(serial: u64) -> &'static str {
    QUEUE_TYPES[serial as usize % QUEUE_TYPES.len()]
}

fn body(serial: u64) -> Vec<u8> {
    serial.to_be_bytes().repeat(1 + serial as usize % 500)
}

#[tokio::test]
async fn every_confirmed_message_survives_kills_under_load_intact_in_order_and_once() {
    let (folder, mut confirmed, mut sent) = (folder(), BTreeSet::new(), 0);
    for messages in LIVES {
        let node = Node::start(&folder);
        let mut client = Client::connect(&node).await;
        for queue in QUEUE_TYPES {
            client.declare(queue).await;
        }
        for serial in sent + 1..=sent + messages {
            client.wait_until_unconfirmed_is_at_most(WINDOW - 1).await;
            client.publish(queue_of(serial), BasicProperties::default(), body(serial)).await;
        }
        node.kill();
        client.take_arrived_confirms();
        assert!(!client.unconfirmed.is_empty(), "the node was idle when it was killed");
        confirmed.extend((1..=messages).filter(|sequence| !client.unconfirmed.contains(sequence)).map(|n| sent + n));
        sent += messages;
    }

    let node = Node::start(&folder);
    for queue in QUEUE_TYPES {
        let mut client = Client::connect(&node).await;
        client.publish(queue, BasicProperties::default(), LAST.to_vec()).await;
        let (mut deliveries, mut previous) = (client.consume(queue).await, 0);
        loop {
            let content = client.take_and_ack(&mut deliveries).await.content.unwrap();
            if content == LAST {
                break;
            }
            let serial = u64::from_be_bytes(*content.first_chunk().unwrap());
            assert!(previous < serial && serial <= sent, "{queue}: message {serial} came after {previous}");
            assert!(queue_of(serial) == queue && content == body(serial), "{queue}: message {serial} has changed");
            confirmed.remove(&serial);
            previous = serial;
        }
        client.close().await;
    }
    assert!(confirmed.is_empty(), "{} confirmed messages are lost, from {:?} on", confirmed.len(), confirmed.first());
}
