//! The variants of each codec that clients send.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::*;

fn plain(count: i64) -> Vec<u8> {
    payload(&build(&sample(count), Compression::None)).to_vec()
}

fn lz4(plain: &[u8], info: FrameInfo) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn raw_snappy_is_stored_as_it_came() {
    let raw = snap::raw::Encoder::new().compress_vec(&plain(5000)).unwrap();
    let batch = offer(batch_around(&raw, Compression::Snappy, 5000), &rules()).unwrap();
    assert_eq!(read(&batch), sample(5000));
    assert_eq!(payload(&batch), raw);
}

#[test]
fn concatenated_streams_are_stored_as_one() {
    let plain = plain(50);
    for compression in CODECS {
        let parts = [&plain[..101], &[], &plain[101..]].map(|part| compress(part, compression));
        let batch = offer(batch_around(&parts.concat(), compression, 50), &rules()).unwrap();
        assert_eq!(batch, build(&sample(50), compression));
    }
}

#[test]
fn linked_lz4_blocks_are_stored_independent() {
    let linked = lz4(&plain(20_000), FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Linked));
    let batch = offer(batch_around(&linked, Compression::Lz4, 20_000), &rules()).unwrap();
    assert_eq!(batch, build(&sample(20_000), Compression::Lz4));
}

#[test]
fn lz4_options_are_read_and_its_checksums_checked() {
    let plain = plain(20);
    for size in [BlockSize::Max64KB, BlockSize::Max256KB, BlockSize::Max1MB, BlockSize::Max4MB] {
        let info = FrameInfo::new().block_size(size).block_checksums(true).content_checksum(true);
        let frame = lz4(&plain, info.content_size(Some(plain.len() as u64)));
        assert_eq!(read(&offer(batch_around(&frame, Compression::Lz4, 20), &rules()).unwrap()), sample(20));
        for at in 0..frame.len() {
            let mut damaged = frame.clone();
            damaged[at] ^= 1;
            assert!(offer(batch_around(&damaged, Compression::Lz4, 20), &rules()).is_err(), "byte {at}");
        }
    }
}

#[test]
fn a_stream_that_is_cut_short_or_has_a_tail_is_refused() {
    for compression in CODECS {
        let whole = compress(&plain(5), compression);
        let cuts = (0..whole.len()).map(|cut| whole[..cut].to_vec());
        for stream in cuts.chain((1..12).map(|tail| [&whole[..], &vec![7; tail]].concat())) {
            let outcome = offer(batch_around(&stream, compression, 5), &rules());
            assert_eq!(outcome.map_err(|rejection| rejection.code), Err(ErrorCode::INVALID_RECORD), "{compression}");
        }
    }
}

#[test]
fn a_zstd_window_is_bounded() {
    let plain = plain(1);
    let with_window_log = |log: u8| {
        let last_raw_block = ((plain.len() as u32) << 3 | 1).to_le_bytes();
        let frame = [b"\x28\xb5\x2f\xfd\0", &[(log - 10) << 3][..], &last_raw_block[..3], &plain].concat();
        offer(batch_around(&frame, Compression::Zstd, 1), &rules())
    };
    assert_eq!(read(&with_window_log(27).unwrap()), sample(1));
    assert_refused(with_window_log(28), ErrorCode::INVALID_RECORD, "too much memory");
}

#[test]
fn a_snappy_block_cannot_claim_memory_that_it_does_not_fill() {
    let claims_100_mib = [0x80, 0x80, 0x80, 0x32, 0, 0];
    let outcome = offer(batch_around(&claims_100_mib, Compression::Snappy, 1), &rules());
    assert_refused(outcome, ErrorCode::INVALID_RECORD, "declares more bytes");
}
