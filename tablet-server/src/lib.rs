//! Serves tablets: commit log, row atomicity, recovery and splits.
