import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Apache Kafka's own client. README.md has the commands. */
public final class Driver {
    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "create" -> create(args[1], args[2]);
            case "produce" -> produce(args[1], args[2], List.of(args).subList(3, args.length));
            case "consume" -> consume(args[1], args[2], args[3], Integer.parseInt(args[4]));
            default -> throw new IllegalArgumentException("unknown command " + args[0]);
        }
    }

    private static void create(String address, String topic) throws Exception {
        try (var admin = Admin.create(Map.of("bootstrap.servers", address))) {
            admin.createTopics(List.of(new NewTopic(topic, 3, (short) 1))).all().get();
        }
    }

    private static void produce(String address, String topic, List<String> codecs) throws Exception {
        var lines = new String(System.in.readAllBytes(), UTF_8).lines().toList();
        for (var codec : codecs) {
            Map<String, Object> settings = Map.of("bootstrap.servers", address, "compression.type", codec);
            try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
                var sent = new ArrayList<Future<?>>();
                for (var line : lines) {
                    var fields = line.split(" ");
                    var record = new ProducerRecord<>(topic, fields[0], fields[1]);
                    record.headers().add("h", "1".getBytes(UTF_8)).add("h", "2".getBytes(UTF_8));
                    sent.add(producer.send(record));
                }
                for (var acknowledgement : sent) {
                    acknowledgement.get();
                }
            }
        }
    }

    private static void consume(String address, String topic, String group, int count) {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", address, "group.id", group, "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            for (int seen = 0; seen < count; ) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var headers = new StringJoiner(",");
                    record.headers().forEach(h -> headers.add(h.key() + "=" + new String(h.value(), UTF_8)));
                    System.out.printf(
                            "%d %d %s %s %s%n",
                            record.partition(), record.offset(), record.key(), record.value(), headers);
                    seen++;
                }
            }
            consumer.commitSync();
        }
    }
}
