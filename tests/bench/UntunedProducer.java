import java.util.ArrayList;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Usage: ADDRESS TOPIC RECORDS BYTES. Prints how many records it wrote in all, and the seconds that RECORDS took. */
public final class UntunedProducer {
    private static final int WARM_RECORDS = 200;

    public static void main(String[] args) throws Exception {
        int total = WARM_RECORDS + Integer.parseInt(args[2]);
        int bytes = Integer.parseInt(args[3]);
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            write(producer, args[1], 0, WARM_RECORDS, bytes);
            long started = System.nanoTime();
            write(producer, args[1], WARM_RECORDS, total, bytes);
            System.out.println(total + " " + (System.nanoTime() - started) / 1e9);
        }
    }

    private static void write(KafkaProducer<String, String> producer, String topic, int from, int to, int bytes)
            throws Exception {
        var sent = new ArrayList<Future<?>>();
        for (int number = from; number < to; number++) {
            var text = Integer.toString(number);
            sent.add(producer.send(new ProducerRecord<>(topic, text + " ".repeat(bytes - text.length()))));
        }
        for (var acknowledgement : sent) {
            acknowledgement.get();
        }
    }
}
