//! The hash suites of both protocols.
