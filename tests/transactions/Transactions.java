import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListTransactionsOptions;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Takes Apache Kafka's own client through a transaction's every end, and prints what it sees.
 * Arguments: ADDRESS SOURCE SINK GROUP_PROTOCOL. The source holds three records.
 */
public final class Transactions {
    private final String address;
    private final TopicPartition source;
    private final String sink;
    private final String id;

    private Transactions(String address, String source, String sink) {
        this.address = address;
        this.source = new TopicPartition(source, 0);
        this.sink = sink;
        this.id = sink + "-id";
    }

    public static void main(String[] args) throws Exception {
        var run = new Transactions(args[0], args[1], args[2]);
        try (var admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
            run.transform(admin, args[3]);
            run.fence(admin);
            run.timeOut(admin);
        }
    }

    private KafkaProducer<String, String> producer(int timeoutMs) {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", address, "transactional.id", id, "transaction.timeout.ms", timeoutMs);
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        return producer;
    }

    private String describe(Admin admin) throws Exception {
        var found = admin.describeTransactions(List.of(id)).description(id).get();
        return found.state() + " at epoch " + found.producerEpoch();
    }

    /** Copies each record in a transaction of its own, and aborts the last. */
    private void transform(Admin admin, String protocol) throws Exception {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", address,
                "group.id", id,
                "group.protocol", protocol,
                "enable.auto.commit", false,
                "auto.offset.reset", "earliest");
        try (var producer = producer(60_000);
                var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(source.topic()));
            var values = new ArrayList<String>();
            while (values.size() < 3) {
                consumer.poll(Duration.ofMillis(100)).forEach(record -> values.add(record.value()));
            }
            for (int at = 0; at < 3; at++) {
                producer.beginTransaction();
                producer.send(new ProducerRecord<>(sink, values.get(at))).get();
                var position = Map.of(source, new OffsetAndMetadata(at + 1));
                producer.sendOffsetsToTransaction(position, consumer.groupMetadata());
                if (at < 2) {
                    producer.commitTransaction();
                } else {
                    producer.abortTransaction();
                }
                var offset = consumer.committed(position.keySet()).get(source).offset();
                System.out.println(describe(admin) + ", offset " + offset);
            }
        }
    }

    private void fence(Admin admin) throws Exception {
        try (var old = producer(60_000)) {
            old.beginTransaction();
            var first = old.send(new ProducerRecord<>(sink, "fenced")).get().offset();
            var partition = new TopicPartition(sink, 0);
            var active = admin.describeProducers(List.of(partition)).partitionResult(partition).get().activeProducers();
            var listed = admin.listTransactions(new ListTransactionsOptions().filterOnTransactionalIdPattern(id));
            System.out.println("written at " + first
                    + ", open since " + active.get(0).currentTransactionStartOffset().getAsLong()
                    + ", listed as " + listed.all().get().iterator().next().state());
            admin.fenceProducers(List.of(id)).all().get();
            try {
                old.commitTransaction();
            } catch (KafkaException refusal) {
                System.out.println(refusal.getClass().getSimpleName());
            }
        }
    }

    private void timeOut(Admin admin) throws Exception {
        try (var producer = producer(5_000)) {
            producer.beginTransaction();
            producer.send(new ProducerRecord<>(sink, "too slow")).get();
            while (describe(admin).startsWith("Ongoing")) {
                Thread.sleep(200);
            }
            producer.abortTransaction();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>(sink, "last"));
            producer.commitTransaction();
            System.out.println(describe(admin));
        }
    }
}
