//! Messages of AMQP 1.0, which the stream protocol's are too: their types, their sections, and their conversions.
//!
//! One is stored as its sections, behind an *envelope*: AMQP 0-9-1 properties with all that a queue acts on or adds.
//! So queues know one kind of message, and nothing is converted until a reader of another protocol comes.

mod datum;
mod encoding;
mod expression;
mod from_0_9_1;
mod sections;
mod sql;
mod to_0_9_1;
mod writing;

pub use datum::{Datum, Described, Items};
pub use encoding::{Compound, put, put_descriptor, put_list, put_map, put_symbols, put_texts};
pub use expression::Expression;
pub use from_0_9_1::put_table;
pub use sections::{Sections, property, section};
pub use to_0_9_1::table_of;
pub use writing::{Remarks, escaped, queue_address};
