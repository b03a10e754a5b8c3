//! The transport between nodes, and the faults of machines and networks as it meets them.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::join;
use leveret_engine::peer::{GreetingError, Hello, Secret, Side, Versions, Wire, WireError, greet};
use leveret_engine::seam::channel::Inbox;
use leveret_engine::seam::{self, Access, AlignedBytes, Disk, Socket};
use leveret_tests::{Fault, Machine, Simulation, random_below, simulate};

use crate::{pass_seconds, seeds};

const PORT: u16 = 25672;
const SECRET: &str = "correct horse battery staple";

type Greeted = Result<Hello, GreetingError>;

fn for_each_seed(test: impl AsyncFnOnce(Rc<Simulation>) + Copy + 'static) {
    for seed in seeds(10) {
        simulate(seed, test);
    }
}

async fn pass_ms(ms: u64) {
    seam::sleep(Duration::from_millis(ms)).await;
}

/// Machine `a`'s end and machine `b`'s.
async fn sockets(simulation: &Rc<Simulation>) -> (Box<dyn Socket>, Box<dyn Socket>) {
    let mut listener = simulation.machine("b").listen(PORT);
    let dialled = simulation.machine("a").spawn(async { seam::connect("b", PORT).await }).next().await;
    (dialled.unwrap(), poll_fn(|cx| listener.poll_accept(cx)).await.unwrap().0)
}

async fn write(socket: &mut dyn Socket, bytes: &[u8]) {
    assert_eq!(poll_fn(|cx| socket.poll_write(cx, &[IoSlice::new(bytes)])).await.unwrap(), bytes.len());
}

async fn read_to_end(socket: &mut dyn Socket) -> Vec<u8> {
    let (mut bytes, mut buffer) = (Vec::new(), [0; 512]);
    while let Ok(read @ 1..) = poll_fn(|cx| socket.poll_read(cx, &mut buffer)).await {
        bytes.extend(&buffer[..read]);
    }
    bytes
}

/// Records what is written, and may flip one bit of it.
struct Tap {
    socket: Box<dyn Socket>,
    written: Arc<Mutex<Vec<u8>>>,
    flip_at: Option<usize>,
}

fn tap(socket: Box<dyn Socket>, flip_at: Option<usize>) -> (Box<dyn Socket>, Arc<Mutex<Vec<u8>>>) {
    let written = Arc::<Mutex<_>>::default();
    (Box::new(Tap { socket, written: written.clone(), flip_at }), written)
}

impl Socket for Tap {
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        self.socket.poll_read(cx, into)
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, pieces: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let (mut bytes, mut written) = (pieces[0].to_vec(), self.written.lock().unwrap());
        if let Some(byte) = self.flip_at.and_then(|at| bytes.get_mut(at.checked_sub(written.len())?)) {
            *byte ^= 1;
        }
        self.socket.poll_write(cx, &[IoSlice::new(&bytes)]).map_ok(|length| {
            written.extend(&bytes[..length]);
            length
        })
    }

    fn finish_writing(&mut self) {}

    fn release(&mut self) {}
}

struct Party {
    secrets: Vec<Secret>,
    hello: Hello,
    verdict: Result<(), String>,
}

fn party(name: &str) -> Party {
    let versions = Versions { oldest: 1, newest: 2 };
    let hello = Hello { name: name.to_owned(), id: 7, boot: 8, cluster: Some(9), versions, shard: 1 };
    Party { secrets: vec![Secret::new(SECRET)], hello, verdict: Ok(()) }
}

impl Party {
    fn knowing(self, secrets: &[&str]) -> Self {
        Self { secrets: secrets.iter().map(|secret| Secret::new(*secret)).collect(), ..self }
    }

    fn with(mut self, change: impl FnOnce(&mut Hello)) -> Self {
        change(&mut self.hello);
        self
    }

    async fn greet(self, mut socket: Box<dyn Socket>, side: Side) -> Greeted {
        greet(&mut *socket, side, &self.secrets, &self.hello, |_| self.verdict).await
    }
}

async fn meet(simulation: &Rc<Simulation>, dialer: Party, acceptor: Party) -> [Greeted; 2] {
    let (near, far) = sockets(simulation).await;
    join(dialer.greet(near, Side::Dialer), acceptor.greet(far, Side::Acceptor)).await.into()
}

#[track_caller]
fn require_refusal(greeted: Greeted, words: &str) {
    let error = greeted.unwrap_err();
    let line = error.to_string();
    assert!(error.is_refusal() && line.contains(words) && !line.contains(char::is_control), "{line}");
}

#[test]
fn one_shared_secret_is_enough_wherever_it_stands() {
    for_each_seed(async |simulation| {
        let cases: [(&[&str], &[&str]); 5] = [
            (&["old"], &["old"]),
            (&["old"], &["new", "old"]),
            (&["new", "old"], &["old"]),
            (&["new", "old"], &["old", "new"]),
            (&["1", "2", "3", "4"], &["5", "6", "7", "4"]),
        ];
        for (ours, theirs) in cases {
            let greeted = meet(&simulation, party("a").knowing(ours), party("b").knowing(theirs)).await;
            assert_eq!(greeted.map(Result::unwrap), [party("b").hello, party("a").hello]);
        }
    });
}

#[test]
fn both_ends_learn_of_a_wrong_secret_and_the_acceptor_proves_nothing() {
    for_each_seed(async |simulation| {
        let (near, far) = sockets(&simulation).await;
        let (far, written) = tap(far, None);
        let stranger = party("a").knowing(&["guess"]);
        let (ours, theirs) = join(stranger.greet(near, Side::Dialer), party("b").greet(far, Side::Acceptor)).await;
        require_refusal(ours, "wrong cluster secret");
        require_refusal(theirs, "wrong cluster secret");
        assert_eq!(written.lock().unwrap().len(), 8 + 4 + 32 + 1, "magic, version, nonce and the refusal");
    });
}

#[test]
fn a_recorded_greeting_holds_no_secret_and_cannot_be_replayed() {
    for_each_seed(async |simulation| {
        let (near, far) = sockets(&simulation).await;
        let ((near, dialers), (far, acceptors)) = (tap(near, None), tap(far, None));
        let greeted = join(party("a").greet(near, Side::Dialer), party("b").greet(far, Side::Acceptor)).await;
        assert!(greeted.0.is_ok() && greeted.1.is_ok());
        for (recording, victim) in [(dialers, Side::Acceptor), (acceptors, Side::Dialer)] {
            let recording = recording.lock().unwrap().clone();
            assert!(!recording.windows(6).any(|window| SECRET.as_bytes().windows(6).any(|part| part == window)));
            let (mut near, far) = sockets(&simulation).await;
            write(&mut *near, &recording).await;
            require_refusal(party("b").greet(far, victim).await, "wrong cluster secret");
        }
        assert!(!format!("{:?}", Secret::new(SECRET)).contains("horse"));
    });
}

#[test]
fn a_dialer_does_not_accept_its_own_proof() {
    for_each_seed(async |simulation| {
        let (near, mut mirror) = sockets(&simulation).await;
        let (near, written) = tap(near, None);
        let reflect = async {
            for suffix in [&[1][..], &[]] {
                pass_ms(50).await;
                let heard = std::mem::take(&mut *written.lock().unwrap());
                write(&mut *mirror, &[&heard, suffix].concat()).await;
            }
        };
        require_refusal(join(party("a").greet(near, Side::Dialer), reflect).await.0, "wrong cluster secret");
    });
}

#[test]
fn no_altered_bit_changes_what_a_peer_is_taken_for() {
    simulate(0, async |simulation| {
        // The dialer's unused proofs are noise.
        let (noise, mut flip_at) = (44 + 32..44 + 128, 0);
        loop {
            let (near, far) = sockets(&simulation).await;
            let (near, written) = tap(near, Some(flip_at));
            let (_, greeted) = join(party("a").greet(near, Side::Dialer), party("b").greet(far, Side::Acceptor)).await;
            if flip_at >= written.lock().unwrap().len() {
                break assert!(greeted.is_ok() && flip_at > noise.end);
            }
            assert_eq!(greeted.is_ok(), noise.contains(&flip_at), "byte {flip_at}");
            flip_at += 1;
        }
    });
}

#[test]
fn garbage_is_refused_but_leaving_or_dawdling_is_no_refusal() {
    for_each_seed(async |simulation| {
        let later_version = [&b"LEVERET\n\x02\0\0\0"[..], &[0; 32]].concat();
        for (bytes, words) in [
            (&b"AMQP\0\0\x09\x01"[..], "not a handshake"),
            (b"\n", "not a handshake"),
            (&later_version, "handshake version 2"),
        ] {
            let (mut near, far) = sockets(&simulation).await;
            write(&mut *near, bytes).await;
            require_refusal(party("b").greet(far, Side::Acceptor).await, words);
        }
        let (_, far) = sockets(&simulation).await;
        assert!(!party("b").greet(far, Side::Acceptor).await.unwrap_err().is_refusal());
        let ((_near, far), start) = (sockets(&simulation).await, seam::now());
        assert!(!party("b").greet(far, Side::Acceptor).await.unwrap_err().is_refusal());
        assert_eq!((seam::now() - start).as_millis(), 3000);
    });
}

#[test]
fn versions_must_overlap_and_clusters_must_not_differ() {
    for_each_seed(async |simulation| {
        let speaking = |oldest| party("a").with(|hello| hello.versions = Versions { oldest, newest: 5 });
        let belonging = |cluster| party("a").with(|hello| hello.cluster = cluster);
        for dialer in [speaking(2), belonging(None)] {
            assert!(meet(&simulation, dialer, party("b")).await.iter().all(Result::is_ok));
        }
        for (dialer, words) in [(speaking(3), "3 to 5"), (belonging(Some(10)), "cluster 000000000000000a")] {
            meet(&simulation, dialer, party("b")).await.into_iter().for_each(|end| require_refusal(end, words));
        }
    });
}

#[test]
fn either_side_may_refuse_and_the_other_hears_why_in_one_line() {
    for_each_seed(async |simulation| {
        let refusing = || Party { verdict: Err(format!("it's\ntaken\x1b{}", "é".repeat(5000))), ..party("b") };
        for (dialer, acceptor) in [(party("a"), refusing()), (refusing(), party("a"))] {
            meet(&simulation, dialer, acceptor).await.into_iter().for_each(|end| require_refusal(end, "it's\\ntaken"));
        }
    });
}

#[test]
fn a_greeting_leaves_what_follows_it_unread() {
    for_each_seed(async |simulation| {
        let (mut near, mut far) = sockets(&simulation).await;
        let Party { secrets, hello, .. } = party("a");
        let dial = async {
            greet(&mut *near, Side::Dialer, &secrets, &hello, |_| Ok(())).await.unwrap();
            write(&mut *near, b"more").await;
            near.finish_writing();
        };
        join(dial, greet(&mut *far, Side::Acceptor, &secrets, &hello, |_| Ok(()))).await.1.unwrap();
        assert_eq!(read_to_end(&mut *far).await, b"more");
    });
}

/// A wire that runs on a machine.
struct Running {
    machine: Rc<Machine>,
    wire: Rc<Wire>,
    received: Rc<RefCell<Vec<String>>>,
    ending: Rc<Inbox<WireError>>,
}

fn run(machine: Rc<Machine>, socket: Box<dyn Socket>) -> Running {
    let (wire, received) = (Wire::new(), Rc::<RefCell<Vec<String>>>::default());
    let (runner, inbox) = (wire.clone(), received.clone());
    let ending = machine.spawn(async move { runner.run(socket, |text| inbox.borrow_mut().push(text), || {}).await });
    Running { machine, wire, received, ending }
}

async fn wires(simulation: &Rc<Simulation>) -> (Running, Running) {
    let (near, far) = sockets(simulation).await;
    let wires = (run(simulation.machine("a"), near), run(simulation.machine("b"), far));
    pass_ms(10 + random_below(400) as u64).await;
    wires
}

#[test]
fn messages_of_any_size_arrive_in_order_and_a_seed_repeats() {
    let exchange = async |simulation: Rc<Simulation>| {
        let (a, b) = wires(&simulation).await;
        let length = |number: usize| random_below(if number % 100 == 7 { 6 << 20 } else { 1 << (number % 15) });
        let messages: Vec<_> = (0..300).map(|number| format!("{number:03}").repeat(length(number) / 3)).collect();
        for message in &messages {
            for wire in [&a.wire, &b.wire] {
                wire.room().await;
                wire.send(message);
            }
            if random_below(10) == 0 {
                seam::yield_now().await;
            }
        }
        pass_seconds(1).await;
        assert!(*a.received.borrow() == messages && *b.received.borrow() == messages);
    };
    seeds(3).for_each(|seed| assert_eq!(simulate(seed, exchange), simulate(seed, exchange)));
}

#[test]
fn an_idle_wire_stays_fresh_and_a_closed_one_ends_at_both_ends() {
    for_each_seed(async |simulation| {
        let (a, b) = wires(&simulation).await;
        for _ in 0..100 {
            pass_ms(130).await;
            assert!(a.wire.is_fresh() && b.wire.is_fresh());
        }
        a.wire.send(&"last");
        a.wire.close();
        a.wire.send(&"too late");
        assert!(matches!(a.ending.next().await, WireError::Closed));
        assert!(matches!(b.ending.next().await, WireError::HungUp | WireError::Io(_)));
        assert_eq!(*b.received.borrow(), ["last"]);
        assert!(b.wire.is_closed() && !b.wire.is_fresh());
    });
}

#[test]
fn a_wire_ends_on_garbage() {
    for_each_seed(async |simulation| {
        for bytes in [&b"\x01\0\0\x40"[..], b"\x02\0\0\0\x09a", b"\x03\0\0\0\x01ab"] {
            let (mut near, far) = sockets(&simulation).await;
            write(&mut *near, bytes).await;
            assert!(run(simulation.machine("b"), far).ending.next().await.is_garbage());
        }
    });
}

#[test]
fn a_short_cut_only_holds_messages_and_their_sender_back() {
    for_each_seed(async |simulation| {
        let (a, b) = wires(&simulation).await;
        simulation.network.cut(&a.machine, &b.machine);
        a.wire.send(&"x".repeat(6 << 20));
        assert!(seam::timeout_at(seam::now() + Duration::from_millis(850), a.wire.room()).await.is_none());
        assert!(b.received.borrow().is_empty() && !b.wire.is_fresh() && a.wire.is_fresh());
        simulation.network.heal(&a.machine, &b.machine);
        a.wire.room().await;
        pass_seconds(2).await;
        assert!(b.received.borrow().len() == 1 && b.wire.is_fresh());
    });
}

#[test]
fn a_one_way_cut_ends_both_ends() {
    for_each_seed(async |simulation| {
        let ((a, b), start) = (wires(&simulation).await, seam::now());
        simulation.network.cut(&a.machine, &b.machine);
        assert!(matches!(b.ending.next().await, WireError::Silent(_)));
        assert!(matches!(a.ending.next().await, WireError::HungUp));
        assert!((990..1210).contains(&(seam::now() - start).as_millis()));
    });
}

#[test]
fn a_thawed_process_acts_on_what_waited_only_after_a_short_freeze() {
    for_each_seed(async |simulation| {
        let (a, b) = wires(&simulation).await;
        for (text, frozen_ms) in [("prompt", 500), ("stale", 1300)] {
            b.machine.freeze();
            a.wire.send(&text);
            pass_ms(frozen_ms).await;
            b.machine.thaw();
            pass_ms(10).await;
        }
        assert!(matches!([a.ending.pop(), b.ending.pop()], [Some(WireError::Silent(_)), Some(WireError::Silent(_))]));
        assert_eq!(*b.received.borrow(), ["prompt"]);
    });
}

#[test]
fn a_kill_is_a_reset_and_a_power_cut_is_silence_until_the_boot() {
    for_each_seed(async |simulation| {
        let (a, b) = wires(&simulation).await;
        b.machine.kill();
        assert!(matches!(a.ending.next().await, WireError::Io(_)));
        let (a, b) = wires(&simulation).await;
        b.machine.cut_power();
        assert!(matches!(a.ending.next().await, WireError::Silent(_)));
        let (a, b) = wires(&simulation).await;
        b.machine.cut_power();
        pass_ms(500).await;
        b.machine.boot();
        assert!(matches!(a.ending.next().await, WireError::Io(_)));
        pass_ms(50).await;
        let (a, b) = wires(&simulation).await;
        assert!(simulation.network.reset_random_connection());
        assert!(matches!([a.ending.next().await, b.ending.next().await], [WireError::Io(_), WireError::Io(_)]));
    });
}

#[test]
fn a_connect_is_refused_without_a_listener_and_hangs_across_a_cut() {
    for_each_seed(async |simulation| {
        let (a, b) = (simulation.machine("a"), simulation.machine("b"));
        let dial = || a.spawn(async { seam::connect("b", PORT).await.map(drop).map_err(|error| error.kind()) });
        assert_eq!(dial().next().await, Err(io::ErrorKind::ConnectionRefused));
        let _listener = b.listen(PORT);
        b.freeze();
        simulation.network.isolate(&b);
        let dialled = dial();
        pass_seconds(10).await;
        assert_eq!(dialled.pop(), None);
        simulation.network.heal_all();
        assert_eq!(dialled.next().await, Ok(()));
    });
}

#[test]
fn a_lying_disk_loses_synced_writes_at_a_power_cut_and_a_wiped_one_everything() {
    for_each_seed(async |simulation| {
        let (machine, path) = (simulation.machine("a"), Path::new("/data/file"));
        let file = machine.disk.open(path, Access::Write).await.unwrap();
        machine.disk.sync_folder(Path::new("/data")).await.unwrap();
        file.write_at(0, AlignedBytes::padded(b"1")).await.unwrap();
        machine.disk.set_fault(Some(Fault::LyingSyncs));
        file.write_at(0, AlignedBytes::padded(b"2")).await.unwrap();
        machine.kill();
        assert_eq!(machine.disk.with_file(path, |bytes| bytes[0]), b'2');
        machine.cut_power();
        assert_eq!(machine.disk.with_file(path, |bytes| bytes[0]), b'1');
        machine.wipe();
        assert!(machine.disk.files("").is_empty());
    });
}

/// What the simulator replaces: real sockets on real shards.
mod on_loopback {
    use leveret_engine::uring::{SocketOptions, listen, run_shard};

    use super::*;

    async fn on_time<T>(future: impl Future<Output = T>) -> T {
        seam::timeout_at(seam::now() + Duration::from_secs(20), future).await.expect("it does not hang")
    }

    async fn send(socket: &mut dyn Socket, byte: u8) {
        poll_fn(|cx| socket.poll_write(cx, &[IoSlice::new(&[byte])])).await.unwrap();
    }

    async fn receive(socket: &mut dyn Socket) -> Option<u8> {
        let mut buffer = [0; 8];
        let read = poll_fn(|cx| socket.poll_read(cx, &mut buffer)).await.unwrap();
        (read > 0).then_some(buffer[0])
    }

    #[test]
    fn a_dialled_socket_moves_to_another_shard_without_missing_a_byte() {
        let options = SocketOptions {
            backlog: 8,
            nodelay: true,
            keepalive: false,
            send_buffer_bytes: None,
            receive_buffer_bytes: None,
        };
        let (mut listener, address) = listen(([127, 0, 0, 1], 0).into(), options).unwrap();
        let first_shard = async move {
            let mut near = seam::connect("localhost", address.port()).await.unwrap();
            let (mut far, _) = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap();
            send(&mut *far, 1).await;
            assert_eq!(receive(&mut *near).await, Some(1));
            // This ring takes the event for the second byte, which the next shard must find all the same.
            send(&mut *far, 2).await;
            seam::sleep(Duration::from_millis(10)).await;
            near.release();
            let second_shard = async move {
                assert_eq!(receive(&mut *near).await, Some(2));
                send(&mut *near, 3).await;
                assert_eq!(receive(&mut *near).await, None);
            };
            let thread = std::thread::spawn(|| run_shard(None, on_time(second_shard)).unwrap());
            assert_eq!(receive(&mut *far).await, Some(3));
            far.finish_writing();
            thread
        };
        run_shard(None, on_time(first_shard)).unwrap().join().unwrap();
    }

    #[test]
    fn a_port_that_nobody_listens_on_refuses() {
        // The dialling end of a connection holds a port without listening on it.
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let holder = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let port = holder.local_addr().unwrap().port();
        let dial = async { seam::connect("127.0.0.1", port).await.map(drop).map_err(|error| error.kind()) };
        assert_eq!(run_shard(None, on_time(dial)).unwrap(), Err(io::ErrorKind::ConnectionRefused));
    }
}
