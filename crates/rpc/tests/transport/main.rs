//! The transport on loopback, with a stand-in for munged.
#![allow(clippy::unwrap_used)]

mod controller;
mod relay;
mod server;
mod support;
