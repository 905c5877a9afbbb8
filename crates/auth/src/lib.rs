//! Verified senders and credentials.
