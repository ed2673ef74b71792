package main

import (
	"context"
	"fmt"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/gzip"
	"github.com/segmentio/kafka-go/snappy"
)

// This release speaks message format 1, which has no headers.
type kafkaGoClient struct{ brokers []string }

func (c kafkaGoClient) create(topic string) {
	connection := must(kafka.Dial("tcp", c.brokers[0]))
	check(connection.CreateTopics(kafka.TopicConfig{Topic: topic, NumPartitions: 3, ReplicationFactor: 1}))
	check(connection.Close())
}

func (c kafkaGoClient) produce(topic, codec string, records []record) {
	codecs := map[string]kafka.CompressionCodec{"gzip": gzip.NewCompressionCodec(), "snappy": snappy.NewCompressionCodec()}
	writer := kafka.NewWriter(kafka.WriterConfig{Brokers: c.brokers, Topic: topic, CompressionCodec: codecs[codec]})
	var messages []kafka.Message
	for _, r := range records {
		messages = append(messages, kafka.Message{Key: []byte(r.key), Value: []byte(r.value)})
	}
	check(writer.WriteMessages(context.Background(), messages...))
	check(writer.Close())
}

func (c kafkaGoClient) consume(topic, group string, count int) {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: c.brokers, Topic: topic, GroupID: group})
	for ; count > 0; count-- {
		// This commits each message that it returns.
		m := must(reader.ReadMessage(context.Background()))
		fmt.Printf("%d %d %s %s \n", m.Partition, m.Offset, m.Key, m.Value)
	}
	check(reader.Close())
}
