//! Prints tables in Markdown, and says of each target whether it was met.

use std::fmt::Display;

/// What a figure should be.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    pub(crate) fn judge(self, figure: f64) -> String {
        let (sign, bound, is_met) = match self {
            Self::AtLeast(bound) => ('≥', bound, figure >= bound),
            Self::AtMost(bound) => ('≤', bound, figure <= bound),
        };
        format!("{sign} {bound}: {}", if is_met { "met" } else { "**missed**" })
    }
}

pub(crate) fn table(title: &str, columns: &[&str]) {
    println!("\n## {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub(crate) fn row(cells: &[&dyn Display]) {
    println!("| {} |", Vec::from_iter(cells.iter().map(|cell| cell.to_string())).join(" | "));
}

/// Begins a table whose rows are [`figure`]s.
pub(crate) fn figures(title: &str) {
    table(title, &["", "Measured", "Target"]);
}

pub(crate) fn figure(what: &str, figure: f64, target: impl Into<Option<Target>>) {
    row(&[&what, &number(figure), &target.into().map_or(String::new(), |it| it.judge(figure))]);
}

/// With three significant digits.
pub(crate) fn number(figure: f64) -> String {
    let digits = if figure < 1.0 { 1 } else { figure.log10() as i32 + 1 };
    let unit = 10_f64.powi(digits - 3);
    let text = format!("{:.*}", (3 - digits).max(0) as usize, (figure / unit).round() * unit);
    if digits < 4 {
        return text;
    }
    let groups = text.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

pub(crate) fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
