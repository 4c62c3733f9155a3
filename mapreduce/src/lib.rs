//! MapReduce over Tabella's tables.
