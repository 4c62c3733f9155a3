//! Google's Bigtable services over the Tabella client.
