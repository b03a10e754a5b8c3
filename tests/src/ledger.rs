//! Publishing to and consuming from one queue, with an account of all that the broker has promised about it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leveret_engine::seam;
use leveret_protocols::amqp091::method::Method;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{Client, Delivery, Ended, Incoming, SimNode, random_below};

/// A consumer takes this much silence to mean that there is nothing more.
const SILENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
struct Account {
    is_declared: bool,
    /// Each message's length, and whether it is persistent.
    sent: Vec<(usize, bool)>,
    confirmed: BTreeSet<usize>,
    seen: BTreeSet<usize>,
    acked: BTreeSet<usize>,
    /// Acked on a channel whose close was then confirmed.
    surely_gone: BTreeSet<usize>,
    offsets: BTreeMap<usize, i64>,
}

#[derive(Clone)]
pub struct Ledger {
    pub name: &'static str,
    kind: &'static str,
    pub is_compressible: bool,
    /// One message in this many is transient; 0 for none.
    pub transient_one_in: usize,
    /// One message in this many is a hundred times as long as the others may be; 0 for none.
    pub large_one_in: usize,
    account: RefCell<Account>,
}

impl Ledger {
    pub fn new(name: &'static str, kind: &'static str) -> Self {
        Self { name, kind, is_compressible: false, transient_one_in: 0, large_one_in: 0, account: RefCell::default() }
    }

    /// A ledger for each type of queue, named after it.
    pub fn of_each_kind() -> [Self; 3] {
        ["classic", "quorum", "stream"].map(|kind| Self::new(kind, kind))
    }

    fn is_stream(&self) -> bool {
        self.kind == "stream"
    }

    pub fn confirmed(&self) -> usize {
        self.account.borrow().confirmed.len()
    }

    /// How a body begins, by which a test can find it on disk.
    pub fn mark(&self, number: usize) -> Vec<u8> {
        format!("<{}:{number:08}>", self.name).into_bytes()
    }

    fn body(&self, number: usize, length: usize) -> Vec<u8> {
        let mut filler = vec![b'-'; length];
        if !self.is_compressible {
            SmallRng::seed_from_u64(number as u64).fill_bytes(&mut filler);
        }
        [self.mark(number), filler].concat()
    }

    pub async fn declare(&self, node: &SimNode) -> Result<Client, Ended> {
        let mut client = node.connect().await?;
        let is_declared = self.account.borrow().is_declared;
        let declared = client.declare(self.name, (!is_declared).then_some(self.kind)).await;
        assert!(!matches!(declared, Err(Ended::Closed(404, _))), "queue {} was declared, and is gone", self.name);
        declared?;
        self.account.borrow_mut().is_declared = true;
        Ok(client)
    }

    /// Publishes `count` messages of up to `max_bytes`, with up to `window` unconfirmed, and waits for their confirms.
    pub async fn publish(&self, node: &SimNode, count: usize, max_bytes: usize, window: usize) -> Result<(), Ended> {
        let mut client = self.declare(node).await?;
        let (mut unconfirmed, mut sequence) = (BTreeMap::new(), 0);
        while sequence < count as u64 || !unconfirmed.is_empty() {
            if sequence < count as u64 && unconfirmed.len() < window {
                let is_persistent = self.transient_one_in == 0 || random_below(self.transient_one_in) > 0;
                let (number, length) = (self.account.borrow().sent.len(), random_below(max_bytes + 1));
                let length = if number.checked_rem(self.large_one_in) == Some(0) { 100 * max_bytes } else { length };
                self.account.borrow_mut().sent.push((length, is_persistent));
                sequence += 1;
                unconfirmed.insert(sequence, number);
                client.publish(self.name, &self.body(number, length), is_persistent).await?;
            } else if let Incoming::Confirm { tag, multiple } = client.next().await? {
                assert!(unconfirmed.contains_key(&tag), "{}: confirm {tag} was not due", self.name);
                let confirmed = unconfirmed.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true);
                self.account.borrow_mut().confirmed.extend(confirmed.map(|(_, number)| number));
            }
        }
        Ok(())
    }

    /// Checks one delivery against all that is known, and returns its number.
    fn receive(&self, delivery: &Delivery) -> usize {
        let (mut account, name) = (self.account.borrow_mut(), self.name);
        let digits = delivery.body.get(name.len() + 2..name.len() + 10).and_then(|digits| str::from_utf8(digits).ok());
        let number = digits.and_then(|digits| digits.parse().ok()).filter(|number| *number < account.sent.len());
        let number: usize = number.unwrap_or_else(|| panic!("{name}: a message was invented"));
        assert!(delivery.body == self.body(number, account.sent[number].0), "{name}: message {number} was altered");
        let is_new = account.seen.insert(number);
        match delivery.stream_offset() {
            Some(offset) => {
                assert_eq!(*account.offsets.entry(number).or_insert(offset), offset, "{name}: message {number} moved")
            }
            None => {
                assert!(is_new || delivery.is_redelivered, "{name}: message {number} came again, and did not say so")
            }
        }
        number
    }

    /// Takes up to `count` messages and acks those that `acks` accepts; the others return to the queue at the end.
    pub async fn consume(
        &self,
        node: &SimNode,
        count: usize,
        acks: impl Fn(usize) -> bool,
    ) -> Result<Vec<(usize, bool)>, Ended> {
        self.consume_with_prefetch(node, 40, count, acks).await
    }

    pub async fn consume_with_prefetch(
        &self,
        node: &SimNode,
        prefetch: u16,
        count: usize,
        acks: impl Fn(usize) -> bool,
    ) -> Result<Vec<(usize, bool)>, Ended> {
        let mut client = self.declare(node).await?;
        client.consume(self.name, prefetch, self.is_stream()).await?;
        let (mut taken, mut acked) = (Vec::<(usize, bool)>::new(), Vec::new());
        while taken.len() < count
            && let Some(incoming) = seam::timeout_at(seam::now() + SILENCE, client.next()).await
        {
            let Incoming::Delivery(delivery) = incoming? else { continue };
            let number = self.receive(&delivery);
            assert!(
                taken.last().is_none_or(|(last, _)| *last < number),
                "{}: message {number} is out of order",
                self.name
            );
            taken.push((number, delivery.is_redelivered));
            if acks(number) || self.is_stream() {
                acked.extend(Some(number).filter(|_| !self.is_stream()));
                self.account.borrow_mut().acked.extend(acked.last());
                client.send(Method::BasicAck { tag: delivery.tag, multiple: false }).await?;
            }
        }
        client.close_channel().await?;
        self.account.borrow_mut().surely_gone.extend(acked);
        Ok(taken)
    }

    /// Empties the queue. Returns the messages that were owed and did not come, and those that came back after their
    /// ack was certain.
    pub async fn audit(&self, node: &SimNode) -> (Vec<usize>, Vec<usize>) {
        let before = self.account.borrow().clone();
        let drained = self.consume(node, usize::MAX, |_| true).await;
        let Ok(drained) = drained else { panic!("{drained:?}, and then the node ended with {:?}", node.exit().await) };
        let drained: BTreeSet<usize> = drained.into_iter().map(|(number, _)| number).collect();
        let is_owed =
            |number: &usize| !before.acked.contains(number) && (before.sent[*number].1 || self.kind != "classic");
        (
            before.confirmed.difference(&drained).copied().filter(is_owed).collect(),
            before.surely_gone.intersection(&drained).copied().collect(),
        )
    }

    pub async fn require_all_accounted_for(&self, node: &SimNode) {
        assert_eq!(
            self.audit(node).await,
            (Vec::new(), Vec::new()),
            "{}: messages lost, and messages revived",
            self.name
        );
    }
}
