"""Writes fixtures.txt: the same records from kafka-python's encoder, in every format and codec.

    pip install kafka-python==3.0.13 lz4==4.4.5 python-snappy==0.7.3 xxhash==4.1.0 zstandard==0.26.0
    python make_fixtures.py > fixtures.txt

Each line is a magic, a codec and the bytes in hex. `client_records` in fixtures.rs repeats the records.
"""

from kafka.record.memory_records import MemoryRecordsBuilder

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
RECORDS = [
    (1_700_000_000_500, b"key", b"wadi " * 12, [("h", b"1"), ("h", None), ("", b"")]),
    (1_700_000_000_900, None, b"", []),
    (1_700_000_000_100, b"", None, []),
]

for magic in range(3):
    for codec_id, codec in enumerate(CODECS):
        if codec == "zstd" and magic < 2:
            continue
        builder = MemoryRecordsBuilder(magic, codec_id, batch_size=1 << 20)
        # kafka-python sends a batch plain unless compressing shrinks it, hence the repeats.
        for timestamp, key, value, headers in RECORDS * 2:
            builder.append(timestamp, key, value, headers if magic == 2 else [])
        builder.close()
        print(magic, codec, bytes(builder.buffer()).hex())
