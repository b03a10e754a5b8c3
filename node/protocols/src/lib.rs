//! Internal to Leveret: protocol framing and sessions.
