import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Takes ADDRESS GROUP REGEX, and consumes under the consumer protocol until it reads "stop". */
public final class GroupMember {
    public static void main(String[] args) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", args[0], "group.id", args[1],
                "group.protocol", "consumer", "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(new SubscriptionPattern(args[2]));
            while (true) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    if (record.value().equals("stop")) {
                        consumer.commitSync();
                        return;
                    }
                }
            }
        }
    }
}
