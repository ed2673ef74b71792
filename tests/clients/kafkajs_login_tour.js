// Produces and consumes by each SASL mechanism. README.md has the arguments.
"use strict";

const { readFileSync } = require("node:fs");
const { Kafka, logLevel } = require("kafkajs");

const [address, username, password, token, count, ...mechanisms] = process.argv.slice(2);
const { WADI_TEST_AUTHORITY: authority, WADI_TEST_BUNDLE: bundle } = process.env;
const ssl = authority && { ca: readFileSync(authority), cert: readFileSync(bundle), key: readFileSync(bundle) };

async function tour(topic) {
  const oauthBearerProvider = async () => ({ value: token });
  const sasl = { mechanism: topic.toLowerCase(), username, password, oauthBearerProvider };
  const kafka = new Kafka({
    brokers: [address],
    ssl,
    sasl: topic === "CERTIFICATE" ? undefined : sasl,
    logLevel: logLevel.WARN,
    logCreator: () => (entry) => console.error(entry.log),
  });
  const producer = kafka.producer();
  await producer.connect();
  await producer.send({ topic, messages: Array.from({ length: Number(count) }, (_, n) => ({ value: `${n}` })) });
  await producer.disconnect();

  const consumer = kafka.consumer({ groupId: topic, maxWaitTimeInMs: 100 });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  let seen = 0;
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, (event) => reject(event.payload.error));
    const eachMessage = async ({ message }) => {
      if (`${message.value}` !== `${seen}`) reject(new Error(`out of order: ${message.value}`));
      if (++seen === Number(count)) resolve();
    };
    consumer.run({ eachMessage }).catch(reject);
  });
  await consumer.disconnect();
  console.log(`${topic} ${seen}`);
}

Promise.all(mechanisms.map(tour)).catch((error) => {
  console.error(error);
  process.exit(1);
});
