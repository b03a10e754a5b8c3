//! Methods, properties and frames against the `amq-protocol` crate, which is generated from RabbitMQ's specification.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::protocol::{AMQPClass, access, basic, channel, confirm, connection, exchange, queue, tx};
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable};
use leveret_broker::message::{Properties, Table, TableBuilder, Value};
use leveret_protocols::Output;
use leveret_protocols::amqp091::frame::{self, Kind, Parsed};
use leveret_protocols::amqp091::method::Method;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::client::frames;
use crate::seeded;
use crate::wired_node::FRAME_MAX;

/// Values to fill any method with.
#[derive(Clone, Debug)]
struct Fill {
    texts: [String; 3],
    bits: [bool; 5],
    numbers: [u64; 3],
    table: (TableBuilder, FieldTable),
}

/// Often names and numbers that mean something to a session.
fn fill() -> impl Strategy<Value = Fill> {
    let names = select(&["", "a", "b", "s", "fanout", "amq.fanout"][..]).prop_map(str::to_owned);
    let text = prop_oneof![8 => names, 1 => "[a-zé.]{0,20}", 1 => Just("n".repeat(255))];
    let numbers = prop::array::uniform3(prop_oneof![0..4_u64, any::<u64>()]);
    (prop::array::uniform3(text), any::<[bool; 5]>(), numbers).prop_map(|(texts, bits, numbers)| {
        let mut theirs = FieldTable::default();
        theirs.insert("number".into(), AMQPValue::LongLongInt(numbers[0] as i64));
        theirs.insert("text".into(), AMQPValue::LongString(texts[0].as_str().into()));
        let ours = TableBuilder::default().with("number", Value::Integer(numbers[0] as i64));
        Fill { table: (ours.with("text", Value::Text(texts[0].as_bytes())), theirs), texts, bits, numbers }
    })
}

/// Every method, in our terms and in the oracle's.
#[rustfmt::skip]
fn methods(fill: &Fill) -> Vec<(Method<'_>, AMQPClass)> {
    let [x, y, z] = fill.texts.each_ref().map(String::as_bytes);
    let [tx, ty, tz] = fill.texts.each_ref().map(String::as_str);
    let ([a, b, c, d, e], [l, m, n]) = (fill.bits, fill.numbers.map(|number| number as u16));
    let (tag, count, other) = (fill.numbers[0], fill.numbers[1] as u32, fill.numbers[2] as u32);
    let (arguments, table, ticket, reserved) = (fill.table.0.table(), || fill.table.1.clone(), 0, &b""[..]);
    macro_rules! pairs {
        ($($class:ident $module:ident {
            $($ours:ident $fields:tt = $theirs:ident { $($field:ident: $value:expr),* })*
        })*) => {
            vec![$($((
                Method::$ours $fields,
                AMQPClass::$class($module::AMQPMethod::$theirs($module::$theirs { $($field: $value.into()),* })),
            ),)*)*]
        };
    }
    pairs! {
        Connection connection {
            ConnectionStart { major: l as u8, minor: m as u8, server_properties: arguments, mechanisms: x, locales: y }
                = Start { version_major: l as u8, version_minor: m as u8, server_properties: table(), mechanisms: tx,
                    locales: ty }
            ConnectionStartOk { client_properties: arguments, mechanism: x, response: y, locale: z }
                = StartOk { client_properties: table(), mechanism: tx, response: ty, locale: tz }
            ConnectionTune { channel_max: l, frame_max: count, heartbeat: n }
                = Tune { channel_max: l, frame_max: count, heartbeat: n }
            ConnectionTuneOk { channel_max: l, frame_max: count, heartbeat: n }
                = TuneOk { channel_max: l, frame_max: count, heartbeat: n }
            ConnectionOpen { vhost: x, reserved, insist: false } = Open { virtual_host: tx }
            ConnectionOpenOk { reserved } = OpenOk {}
            ConnectionClose { code: l, text: x, class: m, method: n }
                = Close { reply_code: l, reply_text: tx, class_id: m, method_id: n }
            ConnectionCloseOk {} = CloseOk {}
            ConnectionBlocked { reason: x } = Blocked { reason: tx }
            ConnectionUnblocked {} = Unblocked {}
            ConnectionUpdateSecret { secret: x, reason: y } = UpdateSecret { new_secret: tx, reason: ty }
            ConnectionUpdateSecretOk {} = UpdateSecretOk {}
        }
        Channel channel {
            ChannelOpen { reserved } = Open {}
            ChannelOpenOk { reserved } = OpenOk {}
            ChannelFlow { active: a } = Flow { active: a }
            ChannelFlowOk { active: a } = FlowOk { active: a }
            ChannelClose { code: l, text: x, class: m, method: n }
                = Close { reply_code: l, reply_text: tx, class_id: m, method_id: n }
            ChannelCloseOk {} = CloseOk {}
        }
        Access access {
            AccessRequest { realm: x, flags: a.into() }
                = Request { realm: tx, exclusive: a, passive: false, active: false, write: false, read: false }
            AccessRequestOk { ticket: 1 } = RequestOk {}
        }
        Exchange exchange {
            ExchangeDeclare { ticket, exchange: x, kind: y, passive: a, durable: b, auto_delete: c, internal: d,
                    no_wait: e, arguments }
                = Declare { exchange: tx, kind: ty, passive: a, durable: b, auto_delete: c, internal: d, nowait: e,
                    arguments: table() }
            ExchangeDeclareOk {} = DeclareOk {}
            ExchangeDelete { ticket, exchange: x, if_unused: a, no_wait: b }
                = Delete { exchange: tx, if_unused: a, nowait: b }
            ExchangeDeleteOk {} = DeleteOk {}
            ExchangeBind { ticket, destination: x, source: y, key: z, no_wait: a, arguments }
                = Bind { destination: tx, source: ty, routing_key: tz, nowait: a, arguments: table() }
            ExchangeBindOk {} = BindOk {}
            ExchangeUnbind { ticket, destination: x, source: y, key: z, no_wait: a, arguments }
                = Unbind { destination: tx, source: ty, routing_key: tz, nowait: a, arguments: table() }
            ExchangeUnbindOk {} = UnbindOk {}
        }
        Queue queue {
            QueueDeclare { ticket, queue: x, passive: a, durable: b, exclusive: c, auto_delete: d, no_wait: e,
                    arguments }
                = Declare { queue: tx, passive: a, durable: b, exclusive: c, auto_delete: d, nowait: e,
                    arguments: table() }
            QueueDeclareOk { queue: x, messages: count, consumers: other }
                = DeclareOk { queue: tx, message_count: count, consumer_count: other }
            QueueBind { ticket, queue: x, exchange: y, key: z, no_wait: a, arguments }
                = Bind { queue: tx, exchange: ty, routing_key: tz, nowait: a, arguments: table() }
            QueueBindOk {} = BindOk {}
            QueuePurge { ticket, queue: x, no_wait: a } = Purge { queue: tx, nowait: a }
            QueuePurgeOk { messages: count } = PurgeOk { message_count: count }
            QueueDelete { ticket, queue: x, if_unused: a, if_empty: b, no_wait: c }
                = Delete { queue: tx, if_unused: a, if_empty: b, nowait: c }
            QueueDeleteOk { messages: count } = DeleteOk { message_count: count }
            QueueUnbind { ticket, queue: x, exchange: y, key: z, arguments }
                = Unbind { queue: tx, exchange: ty, routing_key: tz, arguments: table() }
            QueueUnbindOk {} = UnbindOk {}
        }
        Basic basic {
            BasicQos { prefetch_bytes: 0, prefetch: l, global: a } = Qos { prefetch_count: l, global: a }
            BasicQosOk {} = QosOk {}
            BasicConsume { ticket, queue: x, tag: y, no_local: a, no_ack: b, exclusive: c, no_wait: d, arguments }
                = Consume { queue: tx, consumer_tag: ty, no_local: a, no_ack: b, exclusive: c, nowait: d,
                    arguments: table() }
            BasicConsumeOk { tag: x } = ConsumeOk { consumer_tag: tx }
            BasicCancel { tag: x, no_wait: a } = Cancel { consumer_tag: tx, nowait: a }
            BasicCancelOk { tag: x } = CancelOk { consumer_tag: tx }
            BasicPublish { ticket, exchange: x, key: y, mandatory: a, immediate: b }
                = Publish { exchange: tx, routing_key: ty, mandatory: a, immediate: b }
            BasicReturn { code: l, text: x, exchange: y, key: z }
                = Return { reply_code: l, reply_text: tx, exchange: ty, routing_key: tz }
            BasicDeliver { consumer_tag: x, tag, redelivered: a, exchange: y, key: z }
                = Deliver { consumer_tag: tx, delivery_tag: tag, redelivered: a, exchange: ty, routing_key: tz }
            BasicGet { ticket, queue: x, no_ack: a } = Get { queue: tx, no_ack: a }
            BasicGetOk { tag, redelivered: a, exchange: x, key: y, messages: count }
                = GetOk { delivery_tag: tag, redelivered: a, exchange: tx, routing_key: ty, message_count: count }
            BasicGetEmpty { reserved } = GetEmpty {}
            BasicAck { tag, multiple: a } = Ack { delivery_tag: tag, multiple: a }
            BasicReject { tag, requeue: a } = Reject { delivery_tag: tag, requeue: a }
            BasicRecoverAsync { requeue: a } = RecoverAsync { requeue: a }
            BasicRecover { requeue: a } = Recover { requeue: a }
            BasicRecoverOk {} = RecoverOk {}
            BasicNack { tag, multiple: a, requeue: b } = Nack { delivery_tag: tag, multiple: a, requeue: b }
        }
        Confirm confirm {
            ConfirmSelect { no_wait: a } = Select { nowait: a }
            ConfirmSelectOk {} = SelectOk {}
        }
        Tx tx {
            TxSelect {} = Select {}
            TxCommit {} = Commit {}
            TxRollback {} = Rollback {}
        }
    }
}

fn payload_of(method: Method<'_>) -> Vec<u8> {
    let mut payload = Vec::new();
    method.encode(&mut payload);
    payload
}

pub fn any_method_payload() -> impl Strategy<Value = Vec<u8>> {
    (fill(), any::<Index>()).prop_map(|(fill, which)| payload_of(which.get(&methods(&fill)).0))
}

fn written_by_oracle(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).unwrap().into_inner().0
}

fn header_written_by_oracle(properties: basic::AMQPProperties, body_size: u64) -> Vec<u8> {
    written_by_oracle(&AMQPFrame::Header(1, AMQPContentHeader { class_id: 60, body_size, properties }))
}

#[test]
fn every_field_type_has_the_meaning_that_the_oracle_gives_it() {
    let decimal = AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 314 });
    for (theirs, ours) in [
        (AMQPValue::Void, Value::Void),
        (AMQPValue::Boolean(true), Value::Bool(true)),
        (AMQPValue::ShortShortInt(-1), Value::Integer(-1)),
        (AMQPValue::ShortShortUInt(u8::MAX), Value::Integer(u8::MAX.into())),
        (AMQPValue::ShortInt(-1), Value::Integer(-1)),
        (AMQPValue::ShortUInt(u16::MAX), Value::Integer(u16::MAX.into())),
        (AMQPValue::LongInt(-1), Value::Integer(-1)),
        (AMQPValue::LongUInt(u32::MAX), Value::Integer(u32::MAX.into())),
        (AMQPValue::LongLongInt(i64::MIN), Value::Integer(i64::MIN)),
        (AMQPValue::Float(1.5), Value::Float(1.5)),
        (AMQPValue::Double(0.1), Value::Float(0.1)),
        (decimal, Value::Decimal { scale: 2, value: 314 }),
        (AMQPValue::Timestamp(7), Value::Timestamp(7)),
        (AMQPValue::LongString("text".into()), Value::Text(b"text")),
        (AMQPValue::ByteArray(vec![0, 255].into()), Value::Bytes(&[0, 255])),
        (AMQPValue::FieldArray(vec![AMQPValue::Void].into()), Value::Array(b"V")),
        (AMQPValue::FieldTable(FieldTable::default()), Value::Table(Table::default())),
    ] {
        let mut headers = FieldTable::default();
        headers.insert("field".into(), theirs);
        let bytes = header_written_by_oracle(basic::AMQPProperties::default().with_headers(headers), 0);
        let (_, encoded) = frame::parse_content_header(frames(&bytes).next().unwrap().payload).unwrap();
        assert_eq!(Properties::parse(encoded).unwrap().headers.unwrap().get("field"), Some(ours));
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_method_is_written_and_read_as_the_oracle_does(fill in fill(), channel in 1..=u16::MAX) {
        for (ours, theirs) in methods(&fill) {
            let number = if matches!(theirs, AMQPClass::Connection(_)) { 0 } else { channel };
            let (mut written, expected) = (Vec::new(), written_by_oracle(&AMQPFrame::Method(number, theirs)));
            frame::put_method(&mut written, number, &ours);
            prop_assert_eq!(&written, &expected, "{:?}", ours);
            let frame = frames(&expected).next().unwrap();
            prop_assert_eq!((frame.kind, frame.channel, Method::decode(frame.payload)?), (Kind::Method, number, ours));
        }
    }

    #[test]
    fn a_method_that_is_cut_short_or_runs_on_is_refused(payload in any_method_payload()) {
        prop_assert!((0..payload.len()).all(|length| Method::decode(&payload[..length]).is_err()));
        prop_assert!(Method::decode(&[&payload[..], &[0]].concat()).is_err());
    }

    #[test]
    fn part_of_a_frame_asks_for_more_and_never_for_too_much(body in vec(any::<u8>(), 1..100)) {
        let bytes = written_by_oracle(&AMQPFrame::Body(1, body));
        for length in 0..bytes.len() {
            let parsed = frame::parse(&bytes[..length], FRAME_MAX)?;
            prop_assert!(matches!(parsed, Parsed::Needs(needed) if length < needed && needed <= bytes.len()));
        }
    }

    #[test]
    fn each_property_is_read_from_where_the_oracle_puts_it(present: [bool; 14], fill in fill(), body_size: u64) {
        let (mut theirs, mut ours) = (basic::AMQPProperties::default(), Properties::default());
        let mut present = present.iter();
        macro_rules! set {
            ($($field:ident = $ours:expr, $with:ident($theirs:expr);)*) => {$(
                if present.next() == Some(&true) {
                    ours.$field = Some($ours);
                    theirs = theirs.$with($theirs);
                }
            )*};
        }
        set! {
            content_type = b"type", with_content_type("type".into());
            content_encoding = b"encoding", with_content_encoding("encoding".into());
            headers = fill.table.0.table(), with_headers(fill.table.1.clone());
            delivery_mode = 2, with_delivery_mode(2);
            priority = 9, with_priority(9);
            correlation_id = b"correlation", with_correlation_id("correlation".into());
            reply_to = b"reply", with_reply_to("reply".into());
            expiration = b"1000", with_expiration("1000".into());
            message_id = fill.texts[1].as_bytes(), with_message_id(fill.texts[1].as_str().into());
            timestamp = fill.numbers[1], with_timestamp(fill.numbers[1]);
            kind = b"kind", with_type("kind".into());
            user_id = b"user", with_user_id("user".into());
            app_id = b"app", with_app_id("app".into());
            cluster_id = b"cluster", with_cluster_id("cluster".into());
        }
        let (bytes, mut written) = (header_written_by_oracle(theirs, body_size), Vec::new());
        let (size, encoded) = frame::parse_content_header(frames(&bytes).next().unwrap().payload)?;
        prop_assert_eq!((size, Properties::parse(encoded)?), (body_size, ours));
        frame::put_content_header(&mut written, 1, body_size as usize, |out| out.extend_from_slice(encoded));
        prop_assert_eq!(written, bytes);
    }

    #[test]
    fn a_body_reaches_the_oracle_whole_however_little_the_socket_takes(
        body_bytes in 0..150_000_usize,
        frame_max in select(&[8192, 20_000, 131_072][..]),
        write_bytes in 100..50_000_usize,
    ) {
        let body: bytes::Bytes = (0..body_bytes).map(|at| (at % 251) as u8).collect();
        let mut output = Output::default();
        frame::put_body(&mut output, 1, frame_max, &body, Some(&body));
        let mut wire = Vec::new();
        while !output.is_empty() {
            let (mut pieces, before) = ([std::io::IoSlice::new(&[]); 3], wire.len());
            let count = output.gather(&mut pieces);
            wire.extend(pieces[..count].iter().flat_map(|piece| piece.iter()).take(write_bytes));
            output.advance(wire.len() - before);
        }
        let (mut rest, mut received) = (&wire[..], Vec::new());
        while !rest.is_empty() {
            let Ok((after, AMQPFrame::Body(1, piece))) = parse_frame(rest) else { panic!("not a body frame") };
            prop_assert!(rest.len() - after.len() <= frame_max as usize);
            received.extend(piece);
            rest = after;
        }
        prop_assert!(received == body);
    }
}
