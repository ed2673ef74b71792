// Drives kafkajs. README.md has the commands.
"use strict";

const { readFileSync } = require("node:fs");
const { CompressionTypes, Kafka, logLevel } = require("kafkajs");

const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };

async function create(kafka, topic) {
  const admin = kafka.admin();
  await admin.connect();
  if (!(await admin.createTopics({ topics: [{ topic, numPartitions: 3 }] }))) {
    throw new Error(`${topic} was not created`);
  }
  await admin.disconnect();
}

async function produce(kafka, topic, ...codecs) {
  const messages = readFileSync(0, "utf8")
    .trim()
    .split("\n")
    .map((line) => line.split(" "))
    .map(([key, value]) => ({ key, value, headers: { h: ["1", "2"] } }));
  const producer = kafka.producer();
  await producer.connect();
  for (const codec of codecs) {
    await producer.send({ topic, messages, compression: CODECS[codec] });
  }
  await producer.disconnect();
}

async function consume(kafka, topic, groupId, count) {
  const consumer = kafka.consumer({ groupId });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  let seen = 0;
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, (event) => reject(event.payload.error));
    const eachMessage = async ({ partition, message }) => {
      const headers = Object.entries(message.headers).flatMap(([name, values]) =>
        [values].flat().map((value) => `${name}=${value}`),
      );
      console.log(`${partition} ${message.offset} ${message.key} ${message.value} ${headers.join(",")}`);
      if (++seen === Number(count)) resolve();
    };
    consumer.run({ eachMessage }).catch(reject);
  });
  // This commits what has been handled.
  await consumer.disconnect();
}

const [command, address, ...rest] = process.argv.slice(2);
const kafka = new Kafka({
  brokers: [address],
  logLevel: logLevel.WARN,
  logCreator: () => (entry) => console.error(entry.log),
});
({ create, produce, consume })[command](kafka, ...rest).catch((error) => {
  console.error(error);
  process.exit(1);
});
