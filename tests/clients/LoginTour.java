import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Future;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerTokenCallback;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Produces and consumes by each SASL mechanism. README.md has the arguments. */
public final class LoginTour {
    private static final int RECORDS_PER_SECOND = 100;
    private static String token;

    public static void main(String[] args) throws Exception {
        token = args[3];
        for (var mechanism : List.of(args).subList(5, args.length)) {
            var settings = settings(args[0], mechanism, args[1], args[2]);
            tour(mechanism, settings, Integer.parseInt(args[4]));
        }
    }

    private static Map<String, Object> settings(String address, String mechanism, String user, String password) {
        var settings = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", address,
                "security.protocol", "SASL_PLAINTEXT",
                "sasl.mechanism", mechanism,
                "group.id", mechanism,
                "auto.offset.reset", "earliest"));
        var credentials = " required username=\"%s\" password=\"%s\";".formatted(user, password);
        var module = switch (mechanism) {
            case "PLAIN" -> "plain.PlainLoginModule" + credentials;
            case "OAUTHBEARER" -> "oauthbearer.OAuthBearerLoginModule required;";
            default -> "scram.ScramLoginModule" + credentials;
        };
        settings.put("sasl.jaas.config", "org.apache.kafka.common.security." + module);
        if (mechanism.equals("OAUTHBEARER")) {
            settings.put("sasl.login.callback.handler.class", GivenToken.class);
        }
        var authority = System.getenv("WADI_TEST_AUTHORITY");
        if (authority != null) {
            settings.put("security.protocol", mechanism.equals("CERTIFICATE") ? "SSL" : "SASL_SSL");
            settings.putAll(Map.of("ssl.truststore.type", "PEM", "ssl.truststore.location", authority));
            settings.putAll(Map.of("ssl.keystore.type", "PEM", "ssl.keystore.location", System.getenv("WADI_TEST_BUNDLE")));
        }
        return settings;
    }

    private static void tour(String topic, Map<String, Object> settings, int count) throws Exception {
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
                var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            var sent = new ArrayList<Future<?>>();
            for (int seen = 0; seen < count; ) {
                if (sent.size() < count) {
                    sent.add(producer.send(new ProducerRecord<>(topic, Integer.toString(sent.size()))));
                }
                Thread.sleep(1000 / RECORDS_PER_SECOND);
                for (var record : consumer.poll(Duration.ZERO)) {
                    if (!record.value().equals(Integer.toString(seen++))) {
                        throw new IllegalStateException("out of order: " + record);
                    }
                }
            }
            for (var acknowledgement : sent) {
                acknowledgement.get();
            }
            System.out.printf(
                    "%s %d %d %d %d%n",
                    topic,
                    count,
                    total(producer.metrics(), "successful-reauthentication-total"),
                    total(consumer.metrics(), "successful-reauthentication-total"),
                    total(producer.metrics(), "failed-reauthentication-total")
                            + total(consumer.metrics(), "failed-reauthentication-total"));
        }
    }

    private static long total(Map<MetricName, ? extends Metric> metrics, String name) {
        return metrics.values().stream()
                .filter(metric -> metric.metricName().name().equals(name))
                .mapToLong(metric -> ((Number) metric.metricValue()).longValue())
                .sum();
    }

    private record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

    public static final class GivenToken implements AuthenticateCallbackHandler {
        @Override
        public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
            for (var callback : callbacks) {
                if (!(callback instanceof OAuthBearerTokenCallback wanted)) {
                    throw new UnsupportedCallbackException(callback);
                }
                long now = System.currentTimeMillis();
                wanted.token(new Token(token, Set.of(), now + 3_600_000, "user", now));
            }
        }

        @Override
        public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}

        @Override
        public void close() {}
    }
}
