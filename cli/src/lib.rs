//! A Bigtable that you run yourself.
