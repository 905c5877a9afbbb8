//! The ratios as bars, in SVG.

use crate::Comparison;
use crate::speed::{FIGURES, Target};

const LABELS: f64 = 200.0;
/// The length of a ratio of 1.
const STOCK: f64 = 420.0;
const TOP: f64 = 48.0;
const ROW: f64 = 28.0;
const BAR: f64 = 10.0;
const COLOURS: [&str; 2] = ["#1f6fb2", "#e0912f"];

pub fn draw(comparisons: &[Comparison]) -> String {
    let (right, bottom) = (LABELS + STOCK, TOP + ROW * FIGURES.len() as f64);
    let (width, height) = (right + 50.0, bottom + 26.0);
    let text = |x: f64, y: f64, style: &str, words: &str| {
        format!(r#"<text x="{x:.0}" y="{y}" {style}>{words}</text>"#)
    };
    let line = |x: f64, from: f64, to: f64, colour: &str| {
        format!(r#"<path d="M{x:.0} {from}V{to}" stroke="{colour}"/>"#)
    };
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        text(
            LABELS,
            16.0,
            "",
            "Ours as a share of stock. Shorter is better; a black mark is the target.",
        ),
    ];
    for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
        let x = LABELS + STOCK * share;
        parts.push(line(x, TOP - 4.0, bottom, "#ddd"));
        parts.push(text(x, bottom + 16.0, r#"text-anchor="middle""#, &share.to_string()));
    }
    for ((place, each), colour) in (0..).map(f64::from).zip(comparisons).zip(COLOURS) {
        let (style, name) = (format!(r#"fill="{colour}""#), format!("■ Slurm {}", each.release));
        parts.push(text(LABELS + 110.0 * place, 34.0, &style, &name));
        for figure in 0..FIGURES.len() {
            let (y, length) = (TOP + ROW * figure as f64 + BAR * place, STOCK * each.ratio(figure));
            parts.push(format!(
                r#"<rect x="{LABELS}" y="{y}" width="{length:.0}" height="{BAR}" {style}/>"#
            ));
        }
    }
    for (row, figure) in (0..).map(f64::from).zip(&FIGURES) {
        let y = TOP + ROW * row;
        let name = figure.name.rsplit_once(", ").map_or(figure.name, |(name, _unit)| name);
        parts.push(text(LABELS - 8.0, y + BAR + 4.0, r#"text-anchor="end""#, name));
        if let Target::Ratio(most) = figure.target {
            parts.push(line(LABELS + STOCK * most, y - 2.0, y + 2.0 * BAR + 2.0, "black"));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}
