//! A link's client takes what a broker sends however it is cut, and whatever it says.

use std::time::Duration;

use leveret_protocols::amqp091::client::{Broken, Client, Login};
use leveret_protocols::amqp091::frame::{self, Kind};
use leveret_protocols::amqp091::method::Method;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::client::{method, raw_frame};
use crate::oracle::any_method_payload;
use crate::seeded;

fn delivery(body: &[u8]) -> Vec<u8> {
    let mut frames =
        method(Method::BasicDeliver { consumer_tag: b"", tag: 1, redelivered: false, exchange: b"", key: b"k" });
    frame::put_content_header(&mut frames, 1, body.len(), |out| out.extend([0, 0]));
    body.chunks(7).for_each(|part| frames.extend(raw_frame(Kind::Body, 1, part)));
    frames
}

fn events(input: &[u8], piece: usize) -> (Vec<String>, Result<(), Broken>) {
    let (connection_name, user, password, vhost, mechanisms, heartbeat_seconds, frame_max, channel_max) =
        Default::default();
    let login = Login { connection_name, user, password, vhost, mechanisms, heartbeat_seconds, frame_max, channel_max };
    let (mut client, mut events) = (Client::new(login), Vec::new());
    let outcome = input
        .chunks(piece)
        .try_for_each(|piece| client.receive(piece, Duration::ZERO, &mut |event| events.push(format!("{event:?}"))));
    (events, outcome)
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_input_has_the_same_effect_in_pieces(
        is_open: bool,
        piece in 1..40_usize,
        frames in vec(prop_oneof![
            8 => vec(any::<u8>(), 0..30).prop_map(|body| delivery(&body)),
            4 => any_method_payload().prop_map(|payload| raw_frame(Kind::Method, 1, &payload)),
            1 => (select(&[Kind::Method, Kind::Header, Kind::Body][..]), vec(any::<u8>(), 0..20))
                .prop_map(|(kind, bytes)| raw_frame(kind, 1, &bytes)),
        ], 0..20),
    ) {
        let opened = if is_open { method(Method::ConnectionOpenOk { reserved: b"" }) } else { Vec::new() };
        let input = [opened, delivery(b"first"), frames.concat()].concat();
        let whole = events(&input, input.len());
        prop_assert!(whole.0[0].starts_with("Delivered"));
        prop_assert_eq!(whole, events(&input, piece));
    }
}
