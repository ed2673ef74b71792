/* Writes numbered records with librdkafka, reads them back, and checks each one. driver.py runs it.
 *
 * Usage: driver TOPIC PARTITIONS RECORDS BYTES PER_SECOND KEYED READING [p:NAME=VALUE | c:NAME=VALUE]...
 *
 * READING is none, after, beside, or group (beside, in a consumer group). A PER_SECOND of 0 is flat out.
 * After each of its three phases it prints a line of JSON, and waits for a line on standard input. */

#include <librdkafka/rdkafka.h>
#include <librdkafka/rdkafka_mock.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WARM_RECORDS_PER_PARTITION 4
/* A record is its number and then a slice of this much noise, so that storage gains nothing by compressing. */
#define NOISE_BYTES (16 << 20)
#define KEY_BYTES_MAX 24
#define PATIENCE_NS 120000000000LL

typedef struct {
    int64_t sent_ns, acknowledged_ns, read_ns, offset, read_offset;
    int32_t partition, read_partition;
} Record;

static const char *topic;
static int partitions, keyed;
static int64_t warm, total, bytes, per_second;
static Record *records;
static char *noise;
static rd_kafka_t *producer, *consumer;
static atomic_llong answered, refused, distinct;
static atomic_int writing_is_over;
static int64_t altered, duplicated, reordered, *next_offsets, *last_numbers;

static void fail(const char *what, const char *cause) {
    fprintf(stderr, "%s: %s\n", what, cause);
    exit(1);
}

static void check(rd_kafka_resp_err_t error, const char *what) {
    if (error) fail(what, rd_kafka_err2str(error));
}

static void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) fail("allocating", "out of memory");
    return memory;
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void sleep_until(int64_t ns) {
    struct timespec until = {ns / 1000000000, ns % 1000000000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static void wait_for(atomic_llong *counter, int64_t wanted, const char *what) {
    for (int64_t seen = -1, since = 0; *counter < wanted; sleep_until(now_ns() + 1000000)) {
        if (*counter != seen) seen = *counter, since = now_ns();
        if (now_ns() - since > PATIENCE_NS) fail(what, "no progress");
    }
}

static const char *noise_of(int64_t number) { return noise + number * 1021 % NOISE_BYTES; }

static size_t key_of(int64_t number, char *key) {
    return keyed ? snprintf(key, KEY_BYTES_MAX, "%lld", (long long)number) : 0;
}

static void on_delivery(rd_kafka_t *client, const rd_kafka_message_t *message, void *unused) {
    Record *record = message->_private;
    record->acknowledged_ns = now_ns();
    record->partition = message->partition;
    record->offset = message->offset;
    if (message->err && !refused++) fprintf(stderr, "a record was refused: %s\n", rd_kafka_err2str(message->err));
    answered++;
}

static void *take_deliveries(void *unused) {
    while (!writing_is_over) rd_kafka_poll(producer, 100);
    return NULL;
}

static void write_records(int64_t from, int64_t to, int64_t rate) {
    char key[KEY_BYTES_MAX], *value = zeroed(bytes, 1);
    int64_t started = now_ns();
    for (int64_t number = from; number < to; number++) {
        memcpy(value, &number, sizeof number);
        memcpy(value + sizeof number, noise_of(number), bytes - sizeof number);
        size_t key_bytes = key_of(number, key);
        int32_t partition = number < warm ? number % partitions : RD_KAFKA_PARTITION_UA;
        if (rate) sleep_until(started + (number - from) * 1000000000 / rate);
        records[number].sent_ns = now_ns();
        rd_kafka_resp_err_t error;
        while ((error = rd_kafka_producev(producer, RD_KAFKA_V_TOPIC(topic), RD_KAFKA_V_PARTITION(partition),
                                          RD_KAFKA_V_KEY(keyed ? key : NULL, key_bytes), RD_KAFKA_V_VALUE(value, bytes),
                                          RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_OPAQUE(&records[number]),
                                          RD_KAFKA_V_END)) == RD_KAFKA_RESP_ERR__QUEUE_FULL)
            sleep_until(now_ns() + 200000);
        check(error, "producing");
    }
    wait_for(&answered, to, "producing");
    free(value);
}

static int is_intact(const rd_kafka_message_t *message, int64_t *number) {
    char key[KEY_BYTES_MAX];
    if ((int64_t)message->len != bytes) return 0;
    memcpy(number, message->payload, sizeof *number);
    return *number >= 0 && *number < total && message->key_len == key_of(*number, key) &&
           (!keyed || !memcmp(message->key, key, message->key_len)) &&
           !memcmp((char *)message->payload + sizeof *number, noise_of(*number), bytes - sizeof *number);
}

/* Says whether a record came. */
static int read_one(void) {
    rd_kafka_message_t *message = rd_kafka_consumer_poll(consumer, 100);
    if (!message) return 0;
    if (message->err) fail("consuming", rd_kafka_message_errstr(message));
    int64_t number;
    int32_t partition = message->partition;
    if (!is_intact(message, &number)) {
        altered++;
    } else if (records[number].read_ns) {
        duplicated++;
    } else {
        reordered += number < last_numbers[partition] || message->offset < next_offsets[partition];
        last_numbers[partition] = number;
        records[number].read_ns = now_ns();
        records[number].read_partition = partition;
        records[number].read_offset = message->offset;
        distinct++;
    }
    next_offsets[partition] = message->offset + 1;
    rd_kafka_message_destroy(message);
    return 1;
}

static void *read_while_writing(void *unused) {
    while (!writing_is_over) read_one();
    return NULL;
}

static void read_until(int partition, int64_t offset) {
    for (int64_t heard = now_ns(); next_offsets[partition] < offset;) {
        if (read_one()) heard = now_ns();
        if (now_ns() - heard > PATIENCE_NS) fail("consuming", "no progress");
    }
}

/* To where the broker says that each partition ends, so that a surplus record is met too. */
static void read_to_the_end(const int64_t *ends) {
    for (int partition = 0; partition < partitions; partition++) read_until(partition, ends[partition]);
}

static int64_t *find_ends(void) {
    int64_t start, *ends = zeroed(partitions, sizeof *ends);
    for (int partition = 0; partition < partitions; partition++)
        check(rd_kafka_query_watermark_offsets(producer, topic, partition, &start, &ends[partition], 60000), "listing");
    return ends;
}

static void start_reading(int in_group) {
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(partitions);
    for (int partition = 0; partition < (in_group ? 1 : partitions); partition++)
        rd_kafka_topic_partition_list_add(list, topic, partition)->offset = next_offsets[partition];
    check(in_group ? rd_kafka_subscribe(consumer, list) : rd_kafka_assign(consumer, list), "subscribing");
    rd_kafka_topic_partition_list_destroy(list);
}

static int compare(const void *a, const void *b) {
    return (*(int64_t *)a > *(int64_t *)b) - (*(int64_t *)a < *(int64_t *)b);
}

/* The time from `started` to the last acknowledgement or read, and percentiles of the time from each send. */
static void print_times(int64_t started, int of_reading) {
    int64_t count = total - warm, last = started, *taken = zeroed(count, sizeof *taken);
    for (int64_t index = 0; index < count; index++) {
        Record *record = &records[warm + index];
        int64_t ended = of_reading ? record->read_ns : record->acknowledged_ns;
        taken[index] = ended - record->sent_ns;
        if (ended > last) last = ended;
    }
    qsort(taken, count, sizeof *taken, compare);
    printf("\"seconds\": %.6f, \"p50_ms\": %.3f, \"p99_ms\": %.3f, ", (last - started) / 1e9,
           taken[(count - 1) / 2] / 1e6, taken[(count * 99 + 99) / 100 - 1] / 1e6);
    free(taken);
}

static void end_phase(void) {
    puts("}");
    fflush(stdout);
    if (getchar() == EOF) exit(0);
}

static rd_kafka_t *new_client(rd_kafka_type_t type, char **settings) {
    char error[512];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    for (; *settings; settings++) {
        if (**settings != (type == RD_KAFKA_PRODUCER ? 'p' : 'c')) continue;
        char *name = strdup(*settings + 2), *value = strchr(name, '=');
        if (!value) fail(name, "write NAME=VALUE");
        *value++ = 0;
        if (rd_kafka_conf_set(conf, name, value, error, sizeof error)) fail(name, error);
        free(name);
    }
    if (type == RD_KAFKA_PRODUCER) rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
    rd_kafka_t *client = rd_kafka_new(type, conf, error, sizeof error);
    if (!client) fail("starting a client", error);
    return client;
}

int main(int count, char **arguments) {
    if (count < 8) fail("usage", "see the top of driver.c");
    topic = arguments[1], partitions = atoi(arguments[2]), warm = WARM_RECORDS_PER_PARTITION * partitions;
    total = warm + atoll(arguments[3]), bytes = atoll(arguments[4]), per_second = atoll(arguments[5]);
    keyed = atoi(arguments[6]);
    int reads = strcmp(arguments[7], "none"), in_group = !strcmp(arguments[7], "group");
    int beside = in_group || !strcmp(arguments[7], "beside");
    if (partitions < 1 || total <= warm || bytes < 8) fail("usage", "give a partition, and a record of 8 bytes or more");
    records = zeroed(total, sizeof *records), noise = zeroed(NOISE_BYTES + bytes, 1);
    next_offsets = zeroed(partitions, sizeof *next_offsets), last_numbers = zeroed(partitions, sizeof *last_numbers);
    for (uint64_t index = 0, state = 1; index < (uint64_t)(NOISE_BYTES + bytes); index++)
        noise[index] = (state = state * 6364136223846793005ULL + 1442695040888963407ULL) >> 56;

    pthread_t deliveries, reader;
    producer = new_client(RD_KAFKA_PRODUCER, arguments + 8);
    rd_kafka_mock_cluster_t *mock = rd_kafka_handle_mock_cluster(producer);
    if (mock) check(rd_kafka_mock_topic_create(mock, topic, partitions, 1), "creating the mock's topic");
    pthread_create(&deliveries, NULL, take_deliveries, NULL);
    write_records(0, warm, 0);
    if (refused) fail("warming up", "records were refused");
    if (reads) {
        consumer = new_client(RD_KAFKA_CONSUMER, arguments + 8);
        start_reading(in_group);
        for (int partition = 0; partition < partitions; partition++) read_until(partition, WARM_RECORDS_PER_PARTITION);
        if (beside) pthread_create(&reader, NULL, read_while_writing, NULL);
        else check(rd_kafka_assign(consumer, NULL), "pausing");
    }
    printf("{\"librdkafka\": \"%s\"", rd_kafka_version_str());
    end_phase();

    int64_t started = now_ns();
    write_records(warm, total, per_second);
    printf("{");
    print_times(started, 0);
    printf("\"refused\": %lld", (long long)refused);
    end_phase();
    if (!reads) return 0;

    int64_t *ends = find_ends(), lost = 0, misplaced = 0;
    writing_is_over = 1;
    if (beside) pthread_join(reader, NULL);
    else started = now_ns(), start_reading(0);
    read_to_the_end(ends);
    for (Record *record = records; record < records + total; record++) {
        if (!record->read_ns) lost++;
        else misplaced += record->read_partition != record->partition || record->read_offset != record->offset;
    }
    printf("{");
    print_times(started, 1);
    printf("\"faults\": {\"lost\": %lld, \"altered\": %lld, \"duplicated\": %lld, \"reordered\": %lld, \"misplaced\": %lld}",
           (long long)lost, (long long)altered, (long long)duplicated, (long long)reordered, (long long)misplaced);
    end_phase();
    return 0;
}
