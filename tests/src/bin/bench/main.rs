//! `cargo benchmark`: stock nodes and ours in turn, under the same controller and clients.

mod chart;
mod gauges;
mod scale;
mod speed;

use std::fs;
use std::process::{ExitCode, Stdio};

use anyhow::{Result, bail, ensure};
use slurmd_tests::sandbox::{self, Factory};
use slurmd_tests::{Daemons, Debian};

use self::gauges::median;
use self::speed::{FIGURES, Target};

const USAGE: &str = "usage: cargo benchmark [speed [CHART.svg] | scale]

  speed  compares our nodes with stock ones, and fails if a target is missed
  scale  measures 100 and 1,000 steps on a node, and a step on 20 and 200 nodes

Needs root, and an idle machine.";

const TREES: [Debian; 2] = [Debian::Trixie, Debian::Testing];
const ROUNDS: usize = 3;

/// The medians under one release, in the order of [`FIGURES`].
pub struct Comparison {
    release: String,
    stock: Vec<f64>,
    ours: Vec<f64>,
}

impl Comparison {
    fn ratio(&self, figure: usize) -> f64 {
        self.ours[figure] / self.stock[figure]
    }

    fn meets(&self, figure: usize) -> bool {
        match FIGURES[figure].target {
            Target::Ratio(most) => self.ratio(figure) <= most,
            Target::Count(most) => self.ours[figure] <= most,
        }
    }
}

fn main() -> ExitCode {
    sandbox::dispatch(outside, inside)
}

fn outside() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["speed"] => return compare(None),
        ["speed", chart] => return compare(Some(chart)),
        ["scale"] => {
            let factory = Factory::prepare([Debian::Trixie])?;
            for body in ["steps 100", "steps 1000", "nodes 20", "nodes 200"] {
                print!("{}", ask(&factory, body, Debian::Trixie)?);
            }
        }
        _ => bail!(USAGE),
    }
    Ok(ExitCode::SUCCESS)
}

fn inside(body: &str) {
    let number = |text: &str| text.parse().expect("a number");
    let figures = |daemons| {
        let result = (slurmd_tests::release().to_string(), speed::measure(daemons));
        println!("{}", serde_json::json!(result));
    };
    match body.split_once(' ').unwrap_or((body, "")) {
        ("stock", _) => figures(Daemons::Stock),
        ("ours", _) => figures(Daemons::Tested),
        ("steps", count) => scale::steps(number(count)),
        ("nodes", count) => scale::nodes(number(count)),
        _ => panic!("`{body}` is no measurement"),
    }
}

/// What `body` prints in a sandbox of its own.
fn ask(factory: &Factory, body: &str, tree: Debian) -> Result<String> {
    let done = factory.command(body, tree, &[], None)?.stderr(Stdio::inherit()).output()?;
    ensure!(done.status.success(), "`{body}` failed on {}", tree.suite());
    Ok(String::from_utf8(done.stdout)?)
}

fn compare(chart: Option<&str>) -> Result<ExitCode> {
    let factory = Factory::prepare(TREES)?;
    let comparisons = TREES.map(|tree| compare_on(&factory, tree));
    let comparisons = comparisons.into_iter().collect::<Result<Vec<_>>>()?;
    print_table(&comparisons);
    if let Some(path) = chart {
        fs::write(path, chart::draw(&comparisons))?;
    }
    let all_met = |each: &Comparison| (0..FIGURES.len()).all(|figure| each.meets(figure));
    Ok(if comparisons.iter().all(all_met) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn compare_on(factory: &Factory, tree: Debian) -> Result<Comparison> {
    let (mut release, mut rounds) = (String::new(), [Vec::new(), Vec::new()]);
    for round in 1..=ROUNDS {
        for (body, rounds) in ["stock", "ours"].into_iter().zip(&mut rounds) {
            eprintln!("{}, round {round} of {ROUNDS}: {body}", tree.suite());
            let figures: Vec<f64>;
            (release, figures) = serde_json::from_str(&ask(factory, body, tree)?)?;
            rounds.push(figures);
        }
    }
    let [stock, ours] = rounds.map(|rounds| {
        (0..FIGURES.len()).map(|figure| median(rounds.iter().map(|round| round[figure]))).collect()
    });
    Ok(Comparison { release, stock, ours })
}

/// In Markdown. A ratio that misses its target is bold.
fn print_table(comparisons: &[Comparison]) {
    let heads = comparisons.iter().map(|each| format!(" Stock {} | Ours | Ratio |", each.release));
    println!("| Figure | Target |{}", heads.collect::<String>());
    println!("|---|--:|{}", "--:|--:|--:|".repeat(comparisons.len()));
    let rounded = |value: f64| {
        format!("{value:.*}", if value < 10.0 { 2 } else { usize::from(value < 100.0) })
    };
    for (index, figure) in FIGURES.iter().enumerate() {
        let cells = comparisons.iter().map(|each| {
            let mark = if each.meets(index) { "" } else { "**" };
            let (stock, ours) = (rounded(each.stock[index]), rounded(each.ours[index]));
            format!(" {stock} | {ours} | {mark}{:.2}{mark} |", each.ratio(index))
        });
        println!("| {} | {} |{}", figure.name, figure.target, cells.collect::<String>());
    }
}
