//! Checks that the operations on one row are linearizable.
//!
//! Every write appends a number of its own to the row. The final value so gives the one order in
//! which they can have happened, and no search is needed.

use tokio::time::Instant;

pub struct Operation {
    pub began: Instant,
    pub ended: Instant,
    /// What it tried to append, unless it is a read.
    pub appended: Option<u32>,
    pub outcome: Outcome,
}

pub enum Outcome {
    /// The row as the operation found or left it.
    Saw(Vec<u32>),
    NotApplied,
    Unknown,
}

pub fn numbers(value: &[u8]) -> Vec<u32> {
    value.as_chunks().0.iter().map(|number| u32::from_be_bytes(*number)).collect()
}

pub fn check(operations: &[Operation], last: &[u32]) -> Result<(), String> {
    let require = |holds: bool, fault: &str| {
        holds.then_some(()).ok_or_else(|| format!("{fault} in {last:?}"))
    };
    for operation in operations {
        let times = last.iter().filter(|number| Some(**number) == operation.appended).count();
        require(times <= 1, "a repeated write")?;
        match &operation.outcome {
            Outcome::Unknown => {}
            Outcome::NotApplied => require(times == 0, "a write that was reported as not applied")?,
            Outcome::Saw(seen) => {
                require(last.starts_with(seen), "a lost write")?;
                require(
                    operation.appended.is_none_or(|it| seen.last() == Some(&it)),
                    "a misplaced write",
                )?;
                for other in operations {
                    if let Outcome::Saw(earlier) = &other.outcome {
                        require(
                            other.ended >= operation.began || earlier.len() <= seen.len(),
                            "a stale read",
                        )?;
                    }
                    let is_foreseen = other.began > operation.ended
                        && other.appended.is_some_and(|it| seen.contains(&it));
                    require(!is_foreseen, "a read from the future")?;
                }
            }
        }
    }
    Ok(())
}
