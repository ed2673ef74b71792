// Drives sarama or kafka-go, as the first argument says. ../README.md has the commands.
package main

import (
	"bufio"
	"log"
	"os"
	"strconv"
	"strings"
)

type client interface {
	create(topic string)
	produce(topic, codec string, records []record)
	consume(topic, group string, count int)
}

type record struct{ key, value string }

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func readRecords() (records []record) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), " ")
		records = append(records, record{key, value})
	}
	return records
}

func main() {
	name, command, brokers, topic, rest := os.Args[1], os.Args[2], os.Args[3:4], os.Args[4], os.Args[5:]
	driven := map[string]client{"sarama": saramaClient{brokers}, "kafka-go": kafkaGoClient{brokers}}[name]
	switch command {
	case "create":
		driven.create(topic)
	case "produce":
		records := readRecords()
		for _, codec := range rest {
			driven.produce(topic, codec, records)
		}
	case "consume":
		driven.consume(topic, rest[0], must(strconv.Atoi(rest[1])))
	default:
		log.Fatalf("unknown command %s", command)
	}
}
