//! A client's frames, written without the codec under test. The `stream` fuzz target uses them too.

pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

pub fn frame(key: u16, version: u16, fields: &[&[u8]]) -> Vec<u8> {
    sized(&[&key.to_be_bytes()[..], &version.to_be_bytes(), &fields.concat()].concat())
}

pub fn request(key: u16, fields: &[&[u8]]) -> Vec<u8> {
    frame(key, 1, &[b"corr", &fields.concat()])
}

/// Logs in, opens the vhost, and declares publisher 0, with a name, on stream `s`.
pub fn handshake(frame_max: u32) -> Vec<u8> {
    [
        request(19, &[&text("PLAIN"), &sized(b"\0guest\0guest")]),
        frame(20, 1, &[&frame_max.to_be_bytes(), &[0; 4]]),
        request(21, &[&text("/")]),
        request(1, &[&[0], &text("p"), &text("s")]),
    ]
    .concat()
}

/// Each entry is a sequence, and what follows that in the frame.
pub fn publish(version: u16, entries: &[(u64, Vec<u8>)]) -> Vec<u8> {
    let all: Vec<u8> =
        entries.iter().flat_map(|(sequence, rest)| [&sequence.to_be_bytes()[..], rest].concat()).collect();
    frame(2, version, &[&[0], &(entries.len() as u32).to_be_bytes(), &all])
}

pub fn batch(compression: u8, count: u16, unpacked_bytes: u32, data: &[u8]) -> Vec<u8> {
    [&[0x80 | compression << 4][..], &count.to_be_bytes(), &unpacked_bytes.to_be_bytes(), &sized(data)].concat()
}

/// From the first message, with all the credit that there is.
pub fn subscribe(subscription: u8, properties: &[(&str, &str)]) -> Vec<u8> {
    let pairs: Vec<u8> = properties.iter().flat_map(|(name, value)| [text(name), text(value)].concat()).collect();
    let count = (properties.len() as u32).to_be_bytes();
    request(7, &[&[subscription], &text("s"), &[0, 1, 0xff, 0xff], &count, &pairs])
}

/// Each frame's key and its fields. Panics unless `output` is whole frames.
pub fn split(mut output: &[u8]) -> Vec<(u16, &[u8])> {
    let mut frames = Vec::new();
    while let Some((length, rest)) = output.split_first_chunk() {
        let (frame, rest) = rest.split_at(u32::from_be_bytes(*length) as usize);
        frames.push((u16::from_be_bytes([frame[0], frame[1]]), &frame[4..]));
        output = rest;
    }
    assert!(output.is_empty());
    frames
}
