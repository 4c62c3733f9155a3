//! Draws ratios as bars on a logarithmic scale.

use crate::report::number;

const LABEL_WIDTH: f64 = 270.0;
const DECADE_WIDTH: f64 = 110.0;
const ROW_HEIGHT: usize = 28;

/// Each bar has a label, a ratio, and the target for that.
pub(crate) fn svg(title: &str, bars: &[(&str, f64, f64)]) -> String {
    let x = |ratio: f64| (LABEL_WIDTH + DECADE_WIDTH * ratio.log10()).round();
    let bottom = (bars.len() + 1) * ROW_HEIGHT + 8;
    let mut parts = vec![format!(r#"<text x="10" y="20" font-weight="bold">{title}</text>"#)];
    for ratio in [1.0, 10.0, 100.0, 1_000.0] {
        let (x, y) = (x(ratio), bottom + 14);
        parts.push(format!(r##"<path d="M{x} 32V{bottom}" stroke="#ddd"/>"##));
        parts.push(format!(r#"<text x="{x}" y="{y}" text-anchor="middle">{ratio}×</text>"#));
    }
    for (place, &(label, ratio, target)) in bars.iter().enumerate() {
        let (y, end, mark) = ((place + 1) * ROW_HEIGHT + 20, x(ratio), x(target));
        let (after, ratio) = (end.max(mark) + 6.0, number(ratio));
        parts.extend([
            format!(r#"<text x="10" y="{y}" dy="4">{label}</text>"#),
            format!(r##"<path d="M{LABEL_WIDTH} {y}H{end}" stroke="#3b76c4" stroke-width="16"/>"##),
            format!(r##"<path d="M{mark} {y}m0 -11v22" stroke="#000" stroke-width="2"/>"##),
            format!(r#"<text x="{after}" y="{y}" dy="4">{ratio}×</text>"#),
        ]);
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"740\" height=\"{}\" \
         font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}\n</svg>\n",
        bottom + 24,
        parts.join("\n")
    )
}
