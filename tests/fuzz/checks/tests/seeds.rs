//! Every seed passes its target's check, and so does every finding that was kept among them.

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;

use percent_encoding::percent_decode_str;
use wadi_protocol::ApiKey;

const FUZZ: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Each one's label and input.
fn seeds(target: &str) -> Vec<(String, Vec<u8>)> {
    let text = fs::read_to_string(Path::new(FUZZ).join(format!("seeds/{target}.txt")));
    let text = text.unwrap_or_else(|cause| panic!("the seeds of {target} can't be read: {cause}"));
    let lines = text.lines().map(|line| line.split_once(' ').unwrap_or_else(|| panic!("{line} has no input")));
    lines.map(|(label, escaped)| (label.to_owned(), percent_decode_str(escaped).collect())).collect()
}

macro_rules! targets {
    ($($target:ident),*) => {
        $(#[test]
        fn $target() {
            let mut seeds = seeds(stringify!($target));
            assert!(!seeds.is_empty());
            seeds.retain(|(_, input)| catch_unwind(|| wadi_fuzz_checks::$target(input)).is_err());
            let failed: Vec<String> = seeds.into_iter().map(|(label, _)| label).collect();
            assert!(failed.is_empty(), "these seeds fail: {failed:?}");
        })*

        /// The fuzzers' own files are not compiled here, so they may hold nothing else.
        #[test]
        fn each_fuzz_target_is_one_call_of_its_check() {
            let names = [$(stringify!($target)),*];
            assert_eq!(fs::read_dir(Path::new(FUZZ).join("targets")).unwrap().count(), names.len());
            for name in names {
                let call = format!("libfuzzer_sys::fuzz_target!(|data: &[u8]| wadi_fuzz_checks::{name}(data));");
                let source = fs::read_to_string(Path::new(FUZZ).join(format!("targets/{name}.rs"))).unwrap();
                assert_eq!(source, format!("#![no_main]\n\n{call}\n"));
            }
        }
    };
}

targets!(batch, envelope, handlers, http, request, schema, stored);

#[test]
fn every_served_api_has_a_seed() {
    // The front answers these itself, or makes a login of them.
    let not_handled = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];
    for (target, left_out) in [("request", &[][..]), ("handlers", &not_handled[..])] {
        let seeds = seeds(target);
        for api in ApiKey::ALL.iter().filter(|api| !left_out.contains(api)) {
            let key = api.code().to_be_bytes();
            assert!(seeds.iter().any(|(_, frame)| frame.starts_with(&key)), "{target} has no seed of {api}");
        }
    }
}
