//! Drawing shipments from a queue for one copy, across the queue's changes of leader.

use leveret_broker::queue::{Answer, Kinship, Position, Request, Shipment};
use leveret_broker::{Code, Refusal};

/// Whatever asks one queue, always as the same channel.
pub trait Ask: AsyncFn(Request) -> Result<Answer, Refusal> {}
impl<T: AsyncFn(Request) -> Result<Answer, Refusal>> Ask for T {}

#[derive(Debug)]
pub enum FeedError {
    /// The copy cannot go on from where it is.
    Diverged(Kinship),
    Refused(Refusal),
}

impl From<Refusal> for FeedError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

pub fn unexpected() -> Refusal {
    Code::InternalError.because("the queue has answered another question")
}

#[derive(Default)]
pub struct Feed {
    pub position: Position,
    /// The copy is meant to lack what lies before where it began.
    is_excerpt: bool,
}

impl Feed {
    pub fn new(position: Position) -> Self {
        Self { position, is_excerpt: false }
    }

    pub fn from_number(end: u64) -> Self {
        Self { position: Position { end, ..Position::default() }, is_excerpt: true }
    }

    pub async fn tap(&self, ask: &impl Ask) -> Result<(), FeedError> {
        let mut is_leader_proven = false;
        loop {
            let Answer::Tapped(kinship) = ask(Request::Tap(Box::new(self.position.clone()))).await? else {
                return Err(unexpected().into());
            };
            if self.is_excerpt || kinship.can_follow && !self.position.has_more_than(kinship) {
                return Ok(());
            }
            // A leader that has been replaced, and does not know yet, is behind the copy too.
            if std::mem::replace(&mut is_leader_proven, true) {
                return Err(FeedError::Diverged(kinship));
            }
            ask(Request::Commit { is_last: false }).await?;
        }
    }

    /// `None` if the queue must be tapped first.
    pub async fn draw(&mut self, ask: &impl Ask) -> Result<Option<Box<Shipment>>, Refusal> {
        let Answer::Shipped(shipment) = ask(Request::Ship).await? else { return Err(unexpected()) };
        Ok(shipment.inspect(|shipment| self.position.advance(shipment)))
    }

    /// For a file. The queue may deliver any of it later.
    pub async fn next_for_file(&mut self, ask: &impl Ask) -> Result<Box<Shipment>, FeedError> {
        loop {
            match self.draw(ask).await? {
                Some(mut shipment) => {
                    shipment.delivered_ends = None;
                    return Ok(shipment);
                }
                None => self.tap(ask).await?,
            }
        }
    }
}
