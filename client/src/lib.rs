//! The Rust client for Tabella.
