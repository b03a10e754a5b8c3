//! The routes' handlers, by what they are about. [`crate::routes`] says who may call each.

pub mod bindings;
pub mod channels;
pub mod cluster;
pub mod connections;
pub mod exchanges;
pub mod export;
pub mod features;
pub mod health;
pub mod import;
pub mod limits;
mod link_definitions;
pub mod links;
pub mod messages;
pub mod nodes;
pub mod overview;
pub mod parameters;
pub mod permissions;
pub mod policies;
pub mod queues;
pub mod replicas;
pub mod standby;
pub mod streams;
mod survey;
pub mod users;
pub mod vhosts;
