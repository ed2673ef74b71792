//! An item's key as an object's name: `PARTITION/SORT!`. Names under one partition sort as their keys do.

use std::fmt::Write;

use base64::Engine;
use base64::alphabet::Alphabet;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use sha2::{Digest, Sha256};
use wadi_store::Key;

/// Base64 with its digits in ascending order, which keeps the order of what it encodes.
const ORDERED: GeneralPurpose = match Alphabet::new("-0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz")
{
    Ok(alphabet) => GeneralPurpose::new(&alphabet, NO_PAD),
    Err(_) => panic!("an alphabet has 64 distinct digits"),
};
/// Sorts before every digit and before '/'. With it no name is another's folder, which MinIO would hide in a listing.
const END: char = '!';
/// Some servers keep each segment of a name as a file name, of at most 255 bytes.
const SORT_SEGMENT_BYTES: usize = 200;
const FOLDER_BYTES_MAX: usize = 250;
/// What is kept of a longer partition key, before its hash.
const FOLDER_STEM_BYTES: usize = 180;
const HASHED: &str = "==";

fn escape(partition: &str) -> String {
    let mut escaped = String::new();
    for (index, byte) in partition.bytes().enumerate() {
        match byte {
            b'/' => escaped.push('!'),
            b'.' if index > 0 => escaped.push('.'),
            b'-' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => escaped.push(byte.into()),
            _ => _ = write!(escaped, "={byte:02x}"),
        }
    }
    escaped
}

fn unescape(folder: &str) -> Option<String> {
    let (mut escaped, mut bytes) = (folder.chars(), Vec::new());
    while let Some(next) = escaped.next() {
        bytes.push(match next {
            '!' => b'/',
            '=' => u8::try_from(escaped.next()?.to_digit(16)? * 16 + escaped.next()?.to_digit(16)?).ok()?,
            plain => u8::try_from(plain).ok()?,
        });
    }
    String::from_utf8(bytes).ok()
}

/// What the names of a partition's items start with.
pub fn folder(partition: &str) -> String {
    let mut folder = escape(partition);
    if folder.len() > FOLDER_BYTES_MAX {
        folder.truncate(FOLDER_STEM_BYTES);
        _ = write!(folder, "{HASHED}{:x}", Sha256::digest(partition));
    }
    folder + "/"
}

/// What the names start with under every partition key that has this prefix, and perhaps under others.
pub fn stem(prefix: &str) -> String {
    let mut stem = escape(prefix);
    stem.truncate(FOLDER_STEM_BYTES);
    stem
}

pub fn name(partition: &str, sort: &[u8]) -> String {
    let mut name = folder(partition);
    for (index, digit) in ORDERED.encode(sort).chars().enumerate() {
        if index > 0 && index % SORT_SEGMENT_BYTES == 0 {
            name.push('/');
        }
        name.push(digit);
    }
    name.push(END);
    name
}

pub fn of_key(key: &Key) -> String {
    name(&key.partition, key.sort.as_bytes())
}

/// The partition key unless it is hashed, and the sort key. `None` for an object that is no item.
pub fn parse(name: &str) -> Option<(Option<String>, String)> {
    let (folder, sort) = name.strip_suffix(END)?.split_once('/')?;
    let sort = String::from_utf8(ORDERED.decode(sort.replace('/', "")).ok()?).ok()?;
    Some((if folder.contains(HASHED) { None } else { Some(unescape(folder)?) }, sort))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use wadi_store::{PARTITION_KEY_BYTES_MAX, SORT_KEY_BYTES_MAX};

    use super::*;

    fn text(bytes_max: usize) -> impl Strategy<Value = String> {
        let tail = proptest::collection::vec(proptest::sample::select(vec!['\0', '.', '/', '=', '!', 'a', 'é']), 1..4);
        let stem = proptest::sample::select(vec![0, 60, 148, 149, 248, bytes_max - 6]);
        (stem, any::<bool>(), tail).prop_map(|(length, is_plain, tail)| {
            (if is_plain { "x" } else { " " }).repeat(length) + &String::from_iter(tail)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn names_keep_the_order_fit_any_server_and_read_back(
            partition in text(PARTITION_KEY_BYTES_MAX),
            one in text(SORT_KEY_BYTES_MAX),
            other in text(SORT_KEY_BYTES_MAX),
        ) {
            let (first, second) = (name(&partition, one.as_bytes()), name(&partition, other.as_bytes()));

            prop_assert_eq!(first.cmp(&second), one.cmp(&other));
            prop_assert!(first.len() + super::super::PREFIX_BYTES_MAX + "/items/".len() <= 1024);
            prop_assert!(first.split('/').all(|part| (1..=255).contains(&part.len()) && !part.starts_with('.')));
            prop_assert!(first.starts_with(&stem(&partition)));
            let (read_partition, read_sort) = parse(&first).unwrap();
            prop_assert!(read_partition.is_none_or(|read| read == partition) && read_sort == one);
        }

        #[test]
        fn a_strangers_name_is_no_item_or_gives_its_sort_key(text in "[=!/.0aféΩ]{0,6}/[-/0azé]{0,4}!?") {
            if let Some((_, sort)) = parse(&text) {
                let digits = text.split_once('/').unwrap().1.replace('/', "");
                prop_assert_eq!(name("p", sort.as_bytes()), format!("p/{digits}"));
            }
        }
    }
}
