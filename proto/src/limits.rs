//! The limits of Cloud Bigtable, which Tabella shares.

/// The longest row key, in bytes.
pub const ROW_KEY_BYTES: usize = 4 << 10;
/// The longest column qualifier, in bytes.
pub const QUALIFIER_BYTES: usize = 16 << 10;
/// The largest cell value, in bytes.
pub const VALUE_BYTES: usize = 100 << 20;
/// The most bytes that one write may add to a row.
pub const ROW_WRITE_BYTES: usize = 200 << 20;
/// The most bytes of one row that a read returns.
pub const ROW_READ_BYTES: usize = 256 << 20;
/// The largest gRPC message: the largest row, and room for what travels with it.
pub const MESSAGE_BYTES: usize = ROW_READ_BYTES + (4 << 20);
/// The most mutations or rules in one request, or in one branch of a conditional write.
pub const MUTATIONS: usize = 100_000;
/// The largest serialized row filter, in bytes.
pub const FILTER_BYTES: usize = 20_480;
/// How deep row filters may nest.
pub const FILTER_DEPTH: usize = 20;
/// The longest family name, in characters.
pub const FAMILY_NAME_CHARS: usize = 64;
/// The longest table id, in characters.
pub const TABLE_ID_CHARS: usize = 50;
/// The most tables in one instance.
pub const TABLES_PER_INSTANCE: usize = 1_000;
/// The most families in one table. Bigtable advises 100, and the catalog needs a bound.
pub const FAMILIES_PER_TABLE: usize = 1_000;
/// The most split keys that a new table can be given.
pub const INITIAL_SPLITS: usize = 20_000;
/// The largest serialized garbage collection rule, in bytes.
pub const GC_RULE_BYTES: usize = 500;
/// How long an idempotency token stops a write from applying twice, in microseconds.
pub const IDEMPOTENCY_WINDOW_MICROS: i64 = 15 * 60 * 1_000_000;
