"""Files go through a source connector, a topic and a sink connector, while workers and the broker are killed."""

from contextlib import ExitStack

import pytest
from confluent_kafka import KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource

from connect.cluster import Worker
from support.librdkafka import configuration, consumer
from support.waiting import eventually

TASKS = 2
SECONDS = 240
TOPIC = "lines"
INTERNAL_TOPICS = {
    "config.storage.topic": "configs",
    "offset.storage.topic": "offsets",
    "status.storage.topic": "status",
}
# Connect's defaults, replication factor 3 included, but for shorter waits.
SETTINGS = INTERNAL_TOPICS | {
    "group.id": "connect",
    "scheduled.rebalance.max.delay.ms": 0,
    "offset.flush.interval.ms": 1000,
    "consumer.session.timeout.ms": 10_000,
    "offset.storage.min.cleanable.dirty.ratio": 0.01,
}


class Files:
    def __init__(self, folder):
        self.source, self.sink = folder / "source", folder / "sink"
        self.source.mkdir()
        self.sink.mkdir()
        self.written = [[] for _ in range(TASKS)]
        self.append()

    def append(self):
        for task, written in enumerate(self.written):
            lines = [f"{task}-{len(written) + index}" for index in range(50)]
            written += lines
            with (self.source / str(task)).open("a") as file:
                file.write("".join(f"{line}\n" for line in lines))

    def arrived(self):
        return [line for file in self.sink.iterdir() for line in file.read_text().split("\n")[:-1]]

    def wait_for_sink(self):
        wanted = {line for lines in self.written for line in lines}
        eventually(lambda: set(self.arrived()) == wanted, "the sink to have every line", SECONDS)


def read(address, topic, partition):
    """The committed records."""
    with consumer(address, enable_partition_eof=True, enable_auto_commit=False) as client:
        client.assign([TopicPartition(topic, partition, -2)])
        records = []
        while not (record := eventually(lambda: client.consume(1, 1), "the end of the partition")[0]).error():
            records.append(record)
        assert record.error().code() == KafkaError._PARTITION_EOF
        return records


def topics(address):
    return AdminClient(configuration(address)).list_topics(timeout=SECONDS).topics


def lines_in_topic(address):
    return [[record.value().decode() for record in read(address, TOPIC, task)] for task in range(TASKS)]


def wait_for_tasks(*workers):
    """Until every task runs, and each of these workers and no other has some."""

    def spread():
        homes = workers[0].task_homes("source") + workers[0].task_homes("sink")
        return len(homes) == 2 * TASKS and set(homes) == {worker.address for worker in workers}

    eventually(spread, f"the tasks to run on {len(workers)} workers", SECONDS)


def wait_for_offsets(worker, files, address):
    lines = sum(map(len, files.written))
    eventually(lambda: worker.offsets("source", "lines") == lines, "the source's offsets", SECONDS)
    past_last_record = sum(read(address, TOPIC, task)[-1].offset() + 1 for task in range(TASKS))
    eventually(lambda: worker.offsets("sink", "kafka_offset") >= past_last_record, "the sink's offsets", SECONDS)


def wait_for_compaction(address):
    admin = AdminClient(configuration(address))
    for topic in INTERNAL_TOPICS.values():
        (described,) = admin.describe_configs([ConfigResource("topic", topic)]).values()
        assert described.result()["cleanup.policy"].value == "compact"

    with consumer(address) as client:
        partitions = client.list_topics("offsets").topics["offsets"].partitions
        used = [index for index in partitions if client.get_watermark_offsets(TopicPartition("offsets", index))[1]]

    def first_offsets_are_gone():
        return all(read(address, "offsets", index)[0].offset() > 0 for index in used)

    assert used
    eventually(first_offsets_are_gone, "compaction of the source's offsets", SECONDS)


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("exactly_once", [False, True], ids=["at-least-once", "exactly-once"])
def test_connect_survives_a_killed_worker_and_a_full_restart(start_broker, tmp_path, log, exactly_once):
    broker = start_broker(auto_create_topics=False, upkeep_interval_ms=1000, upkeep_settle_ms=5000)
    files = Files(tmp_path)
    settings = SETTINGS | {"bootstrap.servers": broker.address}
    source = {"connector.class": "Lines$Source", "folder": str(files.source), "topic": TOPIC, "tasks.max": TASKS}
    source |= {"topic.creation.default.partitions": TASKS, "topic.creation.default.replication.factor": 3}
    sink = {"connector.class": "Lines$Sink", "folder": str(files.sink), "topics": TOPIC, "tasks.max": TASKS}
    if exactly_once:
        settings |= {"exactly.once.source.support": "enabled", "consumer.isolation.level": "read_committed"}
        # A transaction stays open for a while, so that a kill is likely to find one.
        source |= {"exactly.once.support": "required", "transaction.boundary": "interval"}

    with ExitStack() as running:

        def start_worker():
            worker = Worker(settings, tmp_path, log)
            running.callback(worker.process.kill)
            eventually(lambda: worker.call("GET", "/health"), "a worker to start", SECONDS)
            return worker

        leader, follower = start_worker(), start_worker()
        eventually(lambda: leader.call("PUT", "/connectors/source/config", source), "the source", SECONDS)
        eventually(lambda: TOPIC in topics(broker.address), "the source to create its topic", SECONDS)
        eventually(lambda: leader.call("PUT", "/connectors/sink/config", sink), "the sink", SECONDS)
        wait_for_tasks(leader, follower)
        files.wait_for_sink()

        with consumer(broker.address, isolation_level="read_uncommitted") as client:

            def ends():
                return [client.get_watermark_offsets(TopicPartition(TOPIC, task))[1] for task in range(TASKS)]

            before = ends()
            files.append()
            eventually(lambda: all(end > old + 1 for end, old in zip(ends(), before, strict=True)), "more records")
        leader.process.kill()
        files.append()
        wait_for_tasks(follower)
        files.wait_for_sink()
        wait_for_offsets(follower, files, broker.address)
        in_topic = lines_in_topic(broker.address)
        assert (in_topic if exactly_once else [list(dict.fromkeys(lines)) for lines in in_topic]) == files.written
        wait_for_compaction(broker.address)

        # A new worker has only the internal topics and the group's offsets to go by, and must repeat nothing.
        follower.process.kill()
        broker.restart()
        in_sink = files.arrived()
        files.append()
        new_lines = [lines[-50:] for lines in files.written]
        wait_for_tasks(start_worker())
        files.wait_for_sink()
        assert lines_in_topic(broker.address) == [old + new for old, new in zip(in_topic, new_lines, strict=True)]
        assert sorted(files.arrived()) == sorted(in_sink + [line for lines in new_lines for line in lines])
