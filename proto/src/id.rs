//! Names that are never reused.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

/// Names a table, a tablet or a chunk: the incarnation that made it, and that one's counter.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
#[prost(skip_debug)]
pub struct Id {
    /// One session of one node. No two sessions share this number.
    #[prost(uint64, tag = "1")]
    pub incarnation: u64,
    /// Rises with each name that the incarnation hands out.
    #[prost(uint64, tag = "2")]
    pub counter: u64,
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.incarnation, self.counter)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Id {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let (incarnation, counter) = text.split_once('-').unwrap_or((text, ""));
        Ok(Self { incarnation: incarnation.parse()?, counter: counter.parse()? })
    }
}
