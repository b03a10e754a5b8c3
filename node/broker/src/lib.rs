//! Internal to Leveret: messages and state machines.
