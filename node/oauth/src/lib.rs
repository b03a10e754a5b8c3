//! OAuth 2 bearer tokens.
