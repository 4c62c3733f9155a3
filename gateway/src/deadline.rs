//! How long a request may wait for its tablets.

use std::time::Duration;

use tonic::metadata::MetadataMap;

/// Long enough for a failover, and short enough that an outage is reported as one.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// A little less than the caller's own deadline. A write in doubt must be reported as such, since
/// clients take DEADLINE_EXCEEDED as leave to send it again (I3).
pub(crate) fn patience(metadata: &MetadataMap) -> Duration {
    let timeout = metadata.get("grpc-timeout").and_then(|header| parse(header.to_str().ok()?));
    timeout.map_or(LONGEST_WAIT, |timeout| (timeout - timeout / 20).min(LONGEST_WAIT))
}

fn parse(timeout: &str) -> Option<Duration> {
    let (count, unit) = timeout.split_at_checked(timeout.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3_600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}
