use std::collections::BTreeSet;
use std::process::Command;

use wadi_simulator::{Counts, OPERATIONS_MIN, simulate};

/// Few seeds have a table. This one has, and is short.
const REPLAYED: u64 = 103;
const QUICK_SEEDS: [u64; 6] = [0, 1, 2, 3, 4, 176];

fn run_program(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_test-simulator")).args(arguments).output();
    let output = output.unwrap_or_else(|cause| panic!("the program does not start: {cause}"));
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[test]
fn no_checker_fires_in_a_quick_batch_that_meets_every_kind_of_client() {
    let mut counts = Counts::default();
    for seed in QUICK_SEEDS {
        let report = simulate(seed, false);
        assert_eq!(report.violation, None, "replay it with: test-simulator {seed} --trace");
        assert!(report.counts.total("operations") >= OPERATIONS_MIN);
        counts.add(&report.counts);
    }
    let operations: BTreeSet<&str> = counts.under("operations").map(|(name, _)| name).collect();
    for name in ["HTTP", "EndTxn", "TxnOffsetCommit", "SyncGroup", "ConsumerGroupHeartbeat", "DeleteTopics"] {
        assert!(operations.contains(name), "no {name} in {counts}");
    }
    for heading in ["faults", "records", "transactions", "offset commits", "deliveries", "tables"] {
        assert!(counts.total(heading) > 0, "no {heading} in {counts}");
    }
}

#[test]
fn a_seed_replays_exactly_in_this_process_and_in_another_that_prints_its_trace() {
    let report = simulate(REPLAYED, false);

    assert!(report.counts.total("tables") > 0);
    assert_ne!(simulate(10, false).hash, report.hash);
    assert_eq!(simulate(REPLAYED, false), report);
    assert!(run_program(&[&REPLAYED.to_string(), "--trace"]).contains(&format!("trace hash: {:016x}", report.hash)));
}

#[test]
fn a_resumed_range_plays_only_the_seeds_that_have_not_passed() {
    let journal = format!("{}/resumed-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    std::fs::write(&journal, "9 passed 1000 0\n11 passed 1000 0\n").unwrap();

    assert!(run_program(&["9..12", "--resume", &journal]).contains("seeds: 1 passed"));
    assert!(run_program(&["9..12", "--resume", &journal]).contains("seeds: 0 passed"));
    std::fs::remove_file(journal).unwrap();
}
