import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** Two connectors between a topic and the files of `folder`. Task N has the file N. */
public final class Lines {
    private static List<Map<String, String>> numbered(Map<String, String> settings, int count) {
        List<Map<String, String>> tasks = new ArrayList<>();
        for (int number = 0; number < count; number++) {
            Map<String, String> task = new HashMap<>(settings);
            task.put("number", Integer.toString(number));
            tasks.add(task);
        }
        return tasks;
    }

    private static Path fileOf(Map<String, String> task) {
        return Path.of(task.get("folder"), task.get("number"));
    }

    public static final class Source extends SourceConnector {
        private Map<String, String> settings;

        @Override public String version() { return "1"; }
        @Override public ConfigDef config() { return new ConfigDef(); }
        @Override public Class<? extends Task> taskClass() { return Reader.class; }
        @Override public void start(Map<String, String> settings) { this.settings = settings; }
        @Override public List<Map<String, String>> taskConfigs(int count) { return numbered(settings, count); }
        @Override public void stop() {}

        @Override
        public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> settings) {
            return ExactlyOnceSupport.SUPPORTED;
        }
    }

    /** Sends file N to partition N. Only Connect's stored offset tells it where to go on. */
    public static final class Reader extends SourceTask {
        private Map<String, String> task;
        private Map<String, String> origin;
        private int sent;

        @Override public String version() { return "1"; }
        @Override public void stop() {}

        @Override
        public void start(Map<String, String> task) {
            this.task = task;
            origin = Map.of("file", task.get("number"));
            Map<String, Object> stored = context.offsetStorageReader().offset(origin);
            sent = stored == null ? 0 : ((Number) stored.get("lines")).intValue();
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(100);
            String[] lines;
            try {
                lines = Files.readString(fileOf(task)).split("\n", -1);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            List<SourceRecord> records = new ArrayList<>();
            Integer partition = Integer.valueOf(task.get("number"));
            // What follows the last newline is not a whole line yet.
            while (sent < lines.length - 1) {
                String line = lines[sent++];
                Map<String, Integer> offset = Map.of("lines", sent);
                records.add(new SourceRecord(origin, offset, task.get("topic"), partition, Schema.STRING_SCHEMA, line));
            }
            return records;
        }
    }

    public static final class Sink extends SinkConnector {
        private Map<String, String> settings;

        @Override public String version() { return "1"; }
        @Override public ConfigDef config() { return new ConfigDef(); }
        @Override public Class<? extends Task> taskClass() { return Writer.class; }
        @Override public void start(Map<String, String> settings) { this.settings = settings; }
        @Override public List<Map<String, String>> taskConfigs(int count) { return numbered(settings, count); }
        @Override public void stop() {}
    }

    public static final class Writer extends SinkTask {
        private Path file;

        @Override public String version() { return "1"; }
        @Override public void start(Map<String, String> task) { file = fileOf(task); }
        @Override public void stop() {}

        @Override
        public void put(Collection<SinkRecord> records) {
            StringBuilder lines = new StringBuilder();
            records.forEach(record -> lines.append(record.value()).append('\n'));
            try {
                Files.writeString(file, lines, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }
    }
}
