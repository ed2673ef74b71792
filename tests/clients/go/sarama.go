package main

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/IBM/sarama"
)

type saramaClient struct{ brokers []string }

func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion
	return config
}

func (c saramaClient) create(topic string) {
	admin := must(sarama.NewClusterAdmin(c.brokers, saramaConfig()))
	check(admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: 3, ReplicationFactor: 1}, false))
	check(admin.Close())
}

func (c saramaClient) produce(topic, codec string, records []record) {
	config := saramaConfig()
	config.Producer.Return.Successes = true // A SyncProducer needs it.
	check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	producer := must(sarama.NewSyncProducer(c.brokers, config))
	var messages []*sarama.ProducerMessage
	for _, r := range records {
		messages = append(messages, &sarama.ProducerMessage{
			Topic:   topic,
			Key:     sarama.StringEncoder(r.key),
			Value:   sarama.StringEncoder(r.value),
			Headers: []sarama.RecordHeader{{Key: []byte("h"), Value: []byte("1")}, {Key: []byte("h"), Value: []byte("2")}},
		})
	}
	check(producer.SendMessages(messages))
	check(producer.Close())
}

func (c saramaClient) consume(topic, group string, count int) {
	config := saramaConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	consumer := must(sarama.NewConsumerGroup(c.brokers, group, config))
	running, stop := context.WithCancel(context.Background())
	handler := &printer{left: count, stop: stop}
	for running.Err() == nil {
		check(consumer.Consume(running, []string{topic}, handler))
	}
	check(consumer.Close())
}

// printer prints and marks messages. sarama commits the marks when the session ends.
type printer struct {
	sync.Mutex
	left int
	stop func()
}

func (*printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (p *printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		var headers []string
		for _, header := range m.Headers {
			headers = append(headers, fmt.Sprintf("%s=%s", header.Key, header.Value))
		}
		session.MarkMessage(m, "")
		p.Lock()
		fmt.Printf("%d %d %s %s %s\n", m.Partition, m.Offset, m.Key, m.Value, strings.Join(headers, ","))
		if p.left--; p.left == 0 {
			p.stop()
		}
		p.Unlock()
	}
	return nil
}
