//! Publishing, confirming and consuming on each type of queue.

use amqprs::{BasicProperties, FieldValue};

use crate::client::{Client, table};
use crate::node::{Node, folder};

const MESSAGES: usize = 300;

/// Mostly small, with some that are empty and some that take several frames.
fn body(number: usize) -> Vec<u8> {
    (0..if number % 100 == 99 { 300_000 } else { number % 50 }).map(|at| (at + number) as u8).collect()
}

/// Returns how many messages the queue has afterwards.
async fn pass_messages_through(queue: &str) -> u32 {
    let folder = folder();
    let node = Node::start(&folder);
    let mut client = Client::connect(&node).await;
    client.declare(queue).await;
    for number in 0..MESSAGES {
        let mut properties = BasicProperties::default();
        properties.with_message_id(&number.to_string()).with_headers(table("colour", "brown"));
        client.publish(queue, properties, body(number)).await;
    }
    client.wait_until_unconfirmed_is_at_most(0).await;

    let mut deliveries = client.consume(queue).await;
    for number in 0..MESSAGES {
        let message = client.take_and_ack(&mut deliveries).await;
        let properties = message.basic_properties.unwrap();
        let header = |name: &str| properties.headers().unwrap().get(&name.try_into().unwrap()).cloned();
        assert_eq!(properties.message_id(), Some(&number.to_string()));
        assert_eq!(header("colour"), Some("brown".into()));
        assert_eq!(header("x-stream-offset"), (queue == "stream").then_some(FieldValue::l(number as i64)));
        assert!(!message.deliver.unwrap().redelivered());
        assert!(message.content.unwrap_or_default() == body(number), "message {number} has changed");
    }
    client.close().await;

    let client = Client::connect(&node).await;
    let left = client.declare(queue).await;
    client.close().await;
    left
}

#[tokio::test]
async fn a_classic_queue_delivers_confirmed_messages_in_order_and_forgets_acked_ones() {
    assert_eq!(pass_messages_through("classic").await, 0);
}

#[tokio::test]
async fn a_quorum_queue_delivers_confirmed_messages_in_order_and_forgets_acked_ones() {
    assert_eq!(pass_messages_through("quorum").await, 0);
}

#[tokio::test]
async fn a_stream_delivers_confirmed_messages_with_their_offsets_and_keeps_them() {
    assert_eq!(pass_messages_through("stream").await, MESSAGES as u32);
}
