//! A tool for testing Wadi, and no part of it.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use wadi_simulator::{Counts, simulate};

// A seed spends much of its time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Plays seeded histories of faults against Wadi's front and handlers, and checks each
#[derive(Parser)]
struct Flags {
    /// One seed, or FIRST..END without the end
    #[arg(value_parser = parse_seeds)]
    seeds: Range<u64>,

    /// Print every step, and the product's own warnings
    #[arg(long)]
    trace: bool,

    /// Go on after a seed has failed
    #[arg(long)]
    keep_going: bool,

    /// Start no seed after this long
    #[arg(long)]
    seconds: Option<u64>,

    /// Add a line to this file for each seed that passes, and leave out the seeds that it lists already
    #[arg(long, value_name = "PATH")]
    resume: Option<PathBuf>,
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let number = |text: &str| text.parse::<u64>().map_err(|cause| format!("{text:?} is not a seed: {cause}"));
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)?..number(end)?,
        None => number(text)?..number(text)?.saturating_add(1),
    };
    if seeds.is_empty() { Err("the range is empty".to_owned()) } else { Ok(seeds) }
}

/// A line that was cut short by a kill does not count.
fn passed_seeds(path: &Path) -> io::Result<Vec<u64>> {
    let text = fs::read_to_string(path)?;
    let mut seeds: Vec<u64> = text.lines().filter_map(|line| line.split_once(" passed")?.0.parse().ok()).collect();
    seeds.sort_unstable();
    Ok(seeds)
}

/// Whether every seed that ran has passed.
fn run(flags: &Flags) -> io::Result<bool> {
    let open = |path| OpenOptions::new().create(true).append(true).open(path);
    let mut journal = flags.resume.as_ref().map(open).transpose()?;
    let done = flags.resume.as_deref().map(passed_seeds).transpose()?.unwrap_or_default();
    let (started, limit) = (Instant::now(), flags.seconds.map_or(Duration::MAX, Duration::from_secs));
    let (mut counts, mut hash, mut passed, mut failed) = (Counts::default(), 0_u64, 0, 0);
    for seed in flags.seeds.clone().filter(|seed| done.binary_search(seed).is_err()) {
        if started.elapsed() >= limit || (failed > 0 && !flags.keep_going) {
            break;
        }
        let report = simulate(seed, flags.trace);
        counts.add(&report.counts);
        hash = hash.rotate_left(1) ^ report.hash;
        if let Some(violation) = report.violation {
            failed += 1;
            println!("seed {seed} failed: {violation}\n  replay it with: test-simulator {seed} --trace");
            continue;
        }
        passed += 1;
        if let Some(journal) = &mut journal {
            let line = format!("{seed} passed {} {:016x}\n", report.counts.total("operations"), report.hash);
            journal.write_all(line.as_bytes())?;
        }
    }
    println!("{counts}trace hash: {hash:016x}\nseeds: {passed} passed, {failed} failed");
    eprintln!("took {:.1} s", started.elapsed().as_secs_f64());
    Ok(failed == 0)
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    if flags.trace {
        tracing_subscriber::fmt().without_time().with_ansi(false).init();
    }
    match run(&flags) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(cause) => {
            eprintln!("error: cannot use the file of --resume: {cause}");
            ExitCode::from(2)
        }
    }
}
