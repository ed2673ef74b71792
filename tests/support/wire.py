"""A raw connection for tests that choose every field. Encoding is kafka-python's, so none of it is Wadi's."""

import socket
import struct
import time
import uuid
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from kafka.protocol.admin import CreateTopicsRequest, DeleteTopicsRequest
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest
from kafka.protocol.metadata import MetadataRequest
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder

from support.waiting import PATIENCE_SECONDS, unique

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
LATEST, EARLIEST, MAX_TIMESTAMP = -1, -2, -3
MIB = 1024 * 1024


class Record(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    timestamp: int | None = None


def batch(*records: Record | bytes, codec: str = "none", magic: int = 2, **producer: int) -> bytes:
    """One batch. `producer` takes producer_id, producer_epoch, base_sequence and transactional."""
    builder = MemoryRecordsBuilder(magic, CODECS.index(codec), 2**31, **producer)
    for item in records:
        record = item if isinstance(item, Record) else Record(item)
        timestamp = int(time.time() * 1000) if record.timestamp is None else record.timestamp
        builder.append(timestamp, record.key, record.value, list(record.headers))
    builder.close()
    return bytes(builder.buffer())


def batches_in(data: bytes | None) -> list:
    found = list(MemoryRecords(bytes(data or b"")))
    assert all(each.validate_crc() for each in found)
    return found


def records_in(data: bytes | None) -> list:
    """Each has offset, timestamp, key, value and headers."""
    return [record for each in batches_in(data) for record in each]


def values_in(data: bytes | None) -> list[bytes | None]:
    return [record.value for record in records_in(data)]


def produce_request(
    topic: str, batches: Mapping[int, bytes], *, acks: int = -1, timeout_ms: int = 30_000, version: int = 9, **ids
) -> ProduceRequest:
    """From version 13 on, pass `topic_id`."""
    data = ProduceRequest.TopicProduceData
    partitions = [data.PartitionProduceData(index=index, records=records) for index, records in batches.items()]
    topics = [data(name=topic, partition_data=partitions, **ids)]
    return ProduceRequest(version=version, transactional_id=None, acks=acks, timeout_ms=timeout_ms, topic_data=topics)


def fetch_request(
    topic: str,
    offsets: Mapping[int, int],
    *,
    partition_max_bytes: int = MIB,
    version: int = 12,
    topic_id: uuid.UUID | None = None,
    **fields: int,
) -> FetchRequest:
    """`fields` are the request's own, such as max_wait_ms, min_bytes, max_bytes and isolation_level."""
    partitions = [
        FetchRequest.FetchTopic.FetchPartition(partition=p, fetch_offset=at, partition_max_bytes=partition_max_bytes)
        for p, at in offsets.items()
    ]
    topics = [FetchRequest.FetchTopic(topic=topic, topic_id=topic_id, partitions=partitions)]
    return FetchRequest(version=version, topics=topics, **fields)


def produced(response) -> list:
    """The partitions of a one-topic Produce response."""
    (topic,) = response.responses
    return topic.partition_responses


def fetched(response) -> list:
    """The partitions of a one-topic Fetch response."""
    assert response.error_code == 0
    (topic,) = response.responses
    return topic.partitions


class Connection:
    """Never retries, and checks that replies come in order."""

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host, int(port)), timeout=PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sent = 0
        self._unanswered: deque = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def frame(self, request) -> bytes:
        """The bytes of a request, whose reply `receive` will then expect."""
        self._sent += 1
        request.with_header(correlation_id=self._sent, client_id="wadi-tests")
        if request.expect_response():
            self._unanswered.append((self._sent, request.header.get_response_class()))
        return bytes(request.encode(header=True, framed=True))

    def send(self, *requests) -> None:
        self.socket.sendall(b"".join(map(self.frame, requests)))

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (part := self.socket.recv(min(size - len(data), MIB))):
                raise ConnectionError("the broker closed the connection")
            data += part
        return bytes(data)

    def receive_frame(self) -> bytes:
        return self._read(struct.unpack(">i", self._read(4))[0])

    def receive(self):
        correlation_id, response_class = self._unanswered.popleft()
        frame = self.receive_frame()
        response = response_class.decode(frame, header=True)
        assert response.header.correlation_id == correlation_id
        return response

    def call(self, request):
        self.send(request)
        return self.receive()

    def is_closed_by_broker(self) -> bool:
        """Waits for the next event, and says whether it is the end of the connection."""
        try:
            return self.socket.recv(1) == b""
        except ConnectionError:
            return True

    def try_create_topic(self, name: str, partitions: int = 1, configs: Mapping | None = None, version=7, **fields):
        new = CreateTopicsRequest.CreatableTopic
        pairs = [new.CreatableTopicConfig(name=key, value=str(value)) for key, value in (configs or {}).items()]
        topic = new(name=name, num_partitions=partitions, replication_factor=1, configs=pairs)
        (result,) = self.call(CreateTopicsRequest(version=version, topics=[topic], **fields)).topics
        return result

    def create_topic(self, partitions: int = 1, configs: Mapping | None = None) -> str:
        """The name of a new topic."""
        result = self.try_create_topic(unique(), partitions, configs)
        assert result.error_code == 0, result
        return result.name

    def delete_topic(self, name: str, version: int = 6) -> int:
        """The error code."""
        topics = [DeleteTopicsRequest.DeleteTopicState(name=name)]
        request = DeleteTopicsRequest(version=version, topics=topics, topic_names=[name], timeout_ms=30_000)
        (result,) = self.call(request).responses
        return result.error_code

    def metadata(self, topics: Iterable[str] | None = (), *, create: bool = False, version: int = 12):
        named = None if topics is None else [MetadataRequest.MetadataRequestTopic(name=name) for name in topics]
        return self.call(MetadataRequest(version=version, topics=named, allow_auto_topic_creation=create))

    def topic_id(self, name: str) -> uuid.UUID:
        return self.metadata([name]).topics[0].topic_id

    def init_producer(self, version: int = 4) -> dict[str, int]:
        """A new idempotent producer, as keywords for `batch`."""
        reply = self.call(InitProducerIdRequest(version=version, transactional_id=None, transaction_timeout_ms=60_000))
        assert reply.error_code == 0, reply
        return {"producer_id": reply.producer_id, "producer_epoch": reply.producer_epoch}

    def produce(self, topic: str, records: bytes, partition: int = 0, **options):
        """The partition's part of the response, whatever its error code."""
        (result,) = produced(self.call(produce_request(topic, {partition: records}, **options)))
        return result

    def append(self, topic: str, *records: Record | bytes, partition: int = 0, **batch_options) -> int:
        """Writes one batch, and returns its first offset."""
        result = self.produce(topic, batch(*records, **batch_options), partition)
        assert result.error_code == 0, result
        return result.base_offset

    def fetch(self, topic: str, offset: int = 0, partition: int = 0, **options):
        """The partition's part of the response, whatever its error code."""
        (result,) = fetched(self.call(fetch_request(topic, {partition: offset}, **options)))
        return result

    def read_batches(self, topic: str, partition: int = 0, offset: int = 0) -> list:
        """Every batch from the one that holds `offset` to the end of the partition."""
        batches = []
        while True:
            result = self.fetch(topic, offset, partition)
            assert result.error_code == 0, result
            if offset >= result.high_watermark:
                return batches
            found = batches_in(result.records)
            assert found, f"nothing at offset {offset}, below the end at {result.high_watermark}"
            batches += found
            offset = found[-1].next_offset

    def read_all(self, topic: str, partition: int = 0) -> list:
        """Every record from the start of a partition to its end."""
        start = self.list_offset(topic, EARLIEST, partition).offset
        return [r for each in self.read_batches(topic, partition, start) for r in each if r.offset >= start]

    def values(self, topic: str, partition: int = 0) -> list[bytes | None]:
        return [record.value for record in self.read_all(topic, partition)]

    def list_offset(self, topic: str, timestamp: int, partition: int = 0, version: int = 7):
        named = ListOffsetsRequest.ListOffsetsTopic
        wanted = named(
            name=topic, partitions=[named.ListOffsetsPartition(partition_index=partition, timestamp=timestamp)]
        )
        return self.call(ListOffsetsRequest(version=version, topics=[wanted])).topics[0].partitions[0]

    def commit(self, group: str, topic: str, offset: int, partition: int = 0, *, metadata="", version=8, **member):
        """The error code. `member` takes member_id and generation_id_or_member_epoch."""
        named = OffsetCommitRequest.OffsetCommitRequestTopic
        entry = named.OffsetCommitRequestPartition(
            partition_index=partition, committed_offset=offset, committed_metadata=metadata
        )
        topics = [named(name=topic, partitions=[entry])]
        request = OffsetCommitRequest(version=version, group_id=group, group_instance_id=None, topics=topics, **member)
        return self.call(request).topics[0].partitions[0].error_code

    def committed(self, group: str, topic: str, partition: int = 0, version: int = 7):
        """Has committed_offset and metadata."""
        if version < 8:
            topics = [OffsetFetchRequest.OffsetFetchRequestTopic(name=topic, partition_indexes=[partition])]
            reply = self.call(OffsetFetchRequest(version=version, group_id=group, topics=topics))
        else:
            asked = OffsetFetchRequest.OffsetFetchRequestGroup
            topics = [asked.OffsetFetchRequestTopics(name=topic, partition_indexes=[partition])]
            groups = [asked(group_id=group, member_id=None, topics=topics)]
            (reply,) = self.call(OffsetFetchRequest(version=version, groups=groups)).groups
        assert reply.error_code == 0, reply
        (result,) = reply.topics[0].partitions
        assert result.error_code == 0, result
        return result
