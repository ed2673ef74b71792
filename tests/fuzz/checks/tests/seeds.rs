//! Every seed passes its target's check, and so does every finding that was kept among them.

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;

use percent_encoding::percent_decode_str;

const FUZZ: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

macro_rules! targets {
    ($($(#[$condition:meta])? $target:ident,)*) => {
        $($(#[$condition])?
        #[test]
        fn $target() {
            let name = stringify!($target);
            let seeds = fs::read_to_string(Path::new(FUZZ).join(format!("seeds/{name}.txt"))).unwrap();
            assert!(!seeds.is_empty());
            for line in seeds.lines() {
                let (label, escaped) = line.split_once(' ').unwrap();
                let input: Vec<u8> = percent_decode_str(escaped).collect();
                assert!(catch_unwind(|| wadi_fuzz_checks::$target(&input)).is_ok(), "the seed {label} of {name} fails");
            }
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

targets! {
    batch,
    envelope,
    request,
    #[cfg(feature = "schema")] schema,
    #[cfg(feature = "broker")] handlers,
    #[cfg(feature = "broker")] http,
    #[cfg(feature = "broker")] stored,
}
