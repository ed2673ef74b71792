"""Drives confluent-kafka, kafka-python or aiokafka, as the first argument says. README.md has the commands."""

import asyncio
import sys

HEADERS = [("h", b"1"), ("h", b"2")]


def show(partition, offset, key, value, headers):
    pairs = ",".join(f"{name}={data.decode()}" for name, data in headers)
    print(partition, offset, key.decode(), value.decode(), pairs)


class ConfluentKafka:
    def __init__(self, address):
        self.settings = {"bootstrap.servers": address}

    async def create(self, topic):
        from confluent_kafka.admin import AdminClient, NewTopic

        admin = AdminClient(self.settings)
        admin.create_topics([NewTopic(topic, 3)])[topic].result()

    async def produce(self, topic, codec, records):
        from confluent_kafka import Producer

        producer, errors = Producer(self.settings | {"compression.type": codec}), []
        for key, value in records:
            producer.produce(topic, value, key, headers=HEADERS, on_delivery=lambda error, _: errors.append(error))
        producer.flush()
        assert errors == [None] * len(records), errors

    async def consume(self, topic, group, count):
        from confluent_kafka import Consumer

        consumer = Consumer(self.settings | {"group.id": group, "auto.offset.reset": "earliest"})
        consumer.subscribe([topic])
        for m in consumer.consume(count):
            assert not m.error(), m.error()
            show(m.partition(), m.offset(), m.key(), m.value(), m.headers())
        consumer.close()


class KafkaPython:
    def __init__(self, address):
        self.settings = {"bootstrap_servers": address}

    async def create(self, topic):
        from kafka import KafkaAdminClient

        with KafkaAdminClient(**self.settings) as admin:
            admin.create_topics({topic: {"num_partitions": 3}})

    async def produce(self, topic, codec, records):
        from kafka import KafkaProducer

        with KafkaProducer(**self.settings, compression_type=None if codec == "none" else codec) as producer:
            for sent in [producer.send(topic, value, key, HEADERS) for key, value in records]:
                sent.get()

    async def consume(self, topic, group, count):
        from kafka import KafkaConsumer

        with KafkaConsumer(topic, **self.settings, group_id=group, auto_offset_reset="earliest") as consumer:
            for _, m in zip(range(count), consumer, strict=False):
                show(m.partition, m.offset, m.key, m.value, m.headers)
            consumer.commit()


class Aiokafka:
    def __init__(self, address):
        self.settings = {"bootstrap_servers": address}

    async def create(self, topic):
        from aiokafka.admin import AIOKafkaAdminClient, NewTopic

        admin = AIOKafkaAdminClient(**self.settings)
        await admin.start()
        response = await admin.create_topics([NewTopic(topic, 3, 1)])
        await admin.close()
        assert response.topic_errors[0][1] == 0, response

    async def produce(self, topic, codec, records):
        from aiokafka import AIOKafkaProducer

        async with AIOKafkaProducer(**self.settings, compression_type=None if codec == "none" else codec) as producer:
            await asyncio.gather(*[await producer.send(topic, value, key, headers=HEADERS) for key, value in records])

    async def consume(self, topic, group, count):
        from aiokafka import AIOKafkaConsumer

        async with AIOKafkaConsumer(topic, **self.settings, group_id=group, auto_offset_reset="earliest") as consumer:
            for _ in range(count):
                m = await consumer.getone()
                show(m.partition, m.offset, m.key, m.value, m.headers)
            await consumer.commit()


async def main(name, command, address, topic, *rest):
    client = {"confluent-kafka": ConfluentKafka, "kafka-python": KafkaPython, "aiokafka": Aiokafka}[name](address)
    if command == "create":
        await client.create(topic)
    elif command == "produce":
        records = [line.split() for line in sys.stdin.buffer]
        for codec in rest:
            await client.produce(topic, codec, records)
    else:
        await client.consume(topic, rest[0], int(rest[1]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
