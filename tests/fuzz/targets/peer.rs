//! What a peer sends after the handshake: frames in any pieces, the messages in them, and metadata entries.
#![no_main]

use leveret_broker::metadata::{Metadata, Submission};
use leveret_engine::peer::Splitter;
use leveret_server::read_message;
use libfuzzer_sys::fuzz_target;

fn check_message(body: &[u8]) {
    if let Ok(encoded) = read_message(body) {
        assert_eq!(read_message(&encoded).ok(), Some(encoded));
    }
}

fn bodies(stream: &[u8], piece_bytes: usize) -> Vec<Vec<u8>> {
    let (mut splitter, mut bodies) = (Splitter::default(), Vec::new());
    let mut keep = |body: &[u8]| {
        bodies.push(body.to_vec());
        Ok(())
    };
    let _ = stream.chunks(piece_bytes).try_for_each(|piece| splitter.split(piece, &mut keep));
    bodies
}

fuzz_target!(|bytes: &[u8]| {
    check_message(bytes);
    let whole = bodies(bytes, usize::MAX);
    assert_eq!(bodies(bytes, 1 + bytes.len() % 7), whole);
    whole.iter().for_each(|body| check_message(body));
    if let Ok(submission) = Submission::decode(bytes) {
        Metadata::default().submit(submission, &mut Vec::new());
    }
});
