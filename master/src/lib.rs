//! Assigns tablets, applies schema changes and collects unused chunks.
