import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.*;

/** The Java contender. It follows workload/src/modes.rs, which describes the jobs. */
public class Bench {
    static final BufferedReader STDIN = new BufferedReader(new InputStreamReader(System.in));
    static final Duration PATIENCE = Duration.ofSeconds(30);
    static final CloseOptions CLOSE = CloseOptions.timeout(Duration.ofSeconds(1));
    static final long COMMIT_NANOS = 100_000_000;
    static final int ID_START = 7, ID_END = 15;
    static final Callback CHECK = (metadata, error) -> {
        if (error != null) fail(error);
    };

    final Map<String, String> job = new HashMap<>();
    int count;
    long checksum;

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        for (String line; (line = STDIN.readLine()) != null; System.out.println("closed")) {
            var bench = new Bench();
            for (String field : line.strip().split("\t")) {
                String[] pair = field.split("=", 2);
                bench.job.put(pair[0], pair[1]);
            }
            switch (bench.job.get("mode")) {
                case "produce" -> bench.produce();
                case "consume" -> bench.consume();
                case "queue" -> bench.queue();
                case "transform" -> bench.transform();
                case "paced" -> bench.paced();
                default -> measured(bench::lifecycle);
            }
        }
    }

    void produce() throws Exception {
        byte[][] values = corpus();
        byte[][] keys = new byte[values.length][];
        if (flag("keyed")) Arrays.setAll(keys, i -> Arrays.copyOfRange(values[i], ID_START, ID_END));
        String topic = job.get("topic");
        long total = number("count"), threads = number("threads");
        try (var producer = primed()) {
            measured(() -> {
                var senders = IntStream.range(0, (int) threads).mapToObj(n -> new Thread(() -> {
                    for (int i = (int) (total * n / threads), end = (int) (total * (n + 1) / threads); i < end; i++) {
                        int at = i % values.length;
                        producer.send(new ProducerRecord<>(topic, keys[at], values[at]), CHECK);
                    }
                })).toList();
                senders.forEach(Thread::start);
                for (Thread sender : senders) sender.join();
                producer.flush();
                return "";
            });
        }
    }

    void consume() throws Exception {
        var consumer = connect();
        int total = number("count");
        measured(() -> {
            start(consumer);
            while (count < total) {
                for (var record : consumer.poll(PATIENCE)) add(record);
            }
            return findings();
        });
        consumer.close(CLOSE);
    }

    void queue() throws Exception {
        var properties = properties();
        properties.put("group.id", job.get("group"));
        properties.put("fetch.max.wait.ms", job.get("wait"));
        properties.put("max.poll.records", "10000");
        int total = number("count");
        try (var member = new KafkaShareConsumer<>(properties, new ByteBufferDeserializer(), new ByteBufferDeserializer())) {
            measured(() -> {
                member.subscribe(List.of(job.get("topic")));
                while (count < total) {
                    for (var record : member.poll(PATIENCE)) add(record);
                }
                member.commitSync();
                return findings();
            });
        }
    }

    void transform() throws Exception {
        var consumer = connect();
        var properties = producerProperties();
        properties.put("transactional.id", job.get("group"));
        String output = job.get("output");
        int total = number("count");
        try (var producer = new KafkaProducer<>(properties, new ByteBufferSerializer(), new ByteBufferSerializer())) {
            producer.initTransactions();
            producer.partitionsFor(output);
            measured(() -> {
                start(consumer);
                while (count < total) {
                    producer.beginTransaction();
                    var next = new HashMap<TopicPartition, OffsetAndMetadata>();
                    long began = System.nanoTime();
                    while (count < total && (next.isEmpty() || System.nanoTime() - began < COMMIT_NANOS)) {
                        var records = consumer.poll(PATIENCE);
                        for (var record : records) {
                            add(record);
                            producer.send(new ProducerRecord<>(output, record.key(), record.value()), CHECK);
                        }
                        next.putAll(records.nextOffsets());
                    }
                    producer.sendOffsetsToTransaction(next, consumer.groupMetadata());
                    producer.commitTransaction();
                }
                return findings();
            });
        }
        consumer.close(CLOSE);
    }

    void paced() throws Exception {
        byte[][] values = corpus();
        String topic = job.get("topic");
        int total = number("count"), burst = number("burst");
        long gap = number("gap") * 1_000_000L;
        try (var producer = primed()) {
            var consumer = connect();
            start(consumer);
            while (consumer.poll(PATIENCE).isEmpty()) {}
            measured(() -> {
                long began = System.nanoTime();
                new Thread(() -> {
                    for (int i = 0; i < total; i++) {
                        if (i % burst == 0) sleepUntil(began + gap * (i / burst + 1));
                        byte[] value = values[i % values.length].clone();
                        ByteBuffer.wrap(value).putLong(value.length - 8, System.nanoTime());
                        producer.send(new ProducerRecord<>(topic, value), CHECK);
                    }
                }).start();
                var latencies = new ArrayList<Long>(total);
                while (count < total) {
                    for (var record : consumer.poll(PATIENCE)) {
                        add(record);
                        latencies.add(microsSince(record.value().getLong(record.value().limit() - 8)));
                    }
                }
                return findings() + list("latency", latencies);
            });
            consumer.close(CLOSE);
        }
    }

    String lifecycle() {
        List<Long> first = new ArrayList<>(), wakeup = new ArrayList<>(), close = new ArrayList<>();
        long began = System.nanoTime();
        while (first.isEmpty() || microsSince(began) < number("duration") * 1000L) {
            long opened = System.nanoTime();
            var consumer = connect();
            start(consumer);
            while (count == first.size()) {
                var records = consumer.poll(PATIENCE).iterator();
                if (records.hasNext()) add(records.next());
            }
            first.add(microsSince(opened));
            wakeup.add(timeWakeup(consumer));
            long closing = System.nanoTime();
            consumer.close(CLOSE);
            close.add(microsSince(closing));
        }
        return findings() + list("first", first) + list("wakeup", wakeup) + list("close", close);
    }

    long timeWakeup(Consumer<?, ?> consumer) {
        var wokenAt = new AtomicLong();
        Runnable wakeLater = () -> {
            sleepUntil(System.nanoTime() + number("gap") * 1_000_000L);
            wokenAt.set(System.nanoTime());
            consumer.wakeup();
        };
        if (flag("stalled")) wakeLater.run();
        else new Thread(wakeLater).start();
        try {
            while (true) consumer.poll(PATIENCE);
        } catch (WakeupException woken) {
            return microsSince(wokenAt.get());
        }
    }

    Properties properties() {
        var properties = new Properties();
        properties.put("bootstrap.servers", job.get("bootstrap"));
        properties.put("client.id", "bench");
        properties.put("enable.metrics.push", "false");
        properties.put("metric.reporters", "");
        // Leave socket buffers to the kernel, as the other clients do.
        properties.put("send.buffer.bytes", "-1");
        properties.put("receive.buffer.bytes", "-1");
        properties.put("request.timeout.ms", "60000");
        if (job.containsKey("ca")) {
            properties.put("security.protocol", "SSL");
            properties.put("ssl.truststore.type", "PEM");
            properties.put("ssl.truststore.location", job.get("ca"));
        }
        return properties;
    }

    Properties producerProperties() {
        var properties = properties();
        properties.put("acks", "all");
        properties.put("enable.idempotence", "true");
        properties.put("compression.type", job.get("codec"));
        properties.put("linger.ms", job.get("linger"));
        properties.put("batch.size", job.get("batch"));
        // Every open batch takes its full size from this, so the other peers' 32 MiB would starve it.
        properties.put("buffer.memory", String.valueOf(128 << 20));
        return properties;
    }

    Producer<byte[], byte[]> primed() throws Exception {
        var producer = new KafkaProducer<>(producerProperties(), new ByteArraySerializer(), new ByteArraySerializer());
        producer.send(new ProducerRecord<>(job.get("topic"), new byte[0])).get();
        return producer;
    }

    Consumer<ByteBuffer, ByteBuffer> connect() {
        var properties = properties();
        if (job.containsKey("group")) {
            properties.put("group.id", job.get("group"));
            properties.put("enable.auto.commit", String.valueOf(!job.get("mode").equals("transform")));
        }
        properties.put("auto.offset.reset", "earliest");
        properties.put("isolation.level", "read_committed");
        properties.put("check.crcs", "true");
        properties.put("fetch.max.wait.ms", job.get("wait"));
        properties.put("max.poll.records", "10000");
        var consumer = new KafkaConsumer<>(properties, new ByteBufferDeserializer(), new ByteBufferDeserializer());
        consumer.partitionsFor(job.get("topic"));
        return consumer;
    }

    void start(Consumer<?, ?> consumer) {
        String topic = job.get("topic");
        if (job.containsKey("group")) {
            consumer.subscribe(List.of(topic));
            return;
        }
        var partitions = IntStream.range(0, number("partitions")).mapToObj(p -> new TopicPartition(topic, p)).toList();
        consumer.assign(partitions);
        partitions.forEach(partition -> consumer.seek(partition, 0));
    }

    byte[][] corpus() throws Exception {
        byte[] bytes = Files.readAllBytes(Path.of(job.get("corpus")));
        int size = number("size");
        byte[][] values = new byte[bytes.length / size][];
        Arrays.setAll(values, i -> Arrays.copyOfRange(bytes, i * size, (i + 1) * size));
        return values;
    }

    void add(ConsumerRecord<ByteBuffer, ByteBuffer> record) {
        ByteBuffer key = record.key(), value = record.value();
        if (value.remaining() >= ID_END) {
            count++;
            checksum += Long.reverseBytes(value.getLong(value.position() + ID_START));
            checksum += value.remaining() + (key == null ? 0 : key.remaining());
        }
    }

    String findings() {
        return "\tcount=" + count + "\tchecksum=" + Long.toUnsignedString(checksum);
    }

    int number(String name) {
        return Integer.parseInt(job.get(name));
    }

    boolean flag(String name) {
        return Boolean.parseBoolean(job.get(name));
    }

    /** Does the work between the driver's two readings. */
    static void measured(Callable<String> work) throws Exception {
        System.out.println("ready");
        STDIN.readLine();
        System.out.println("done" + work.call());
        STDIN.readLine();
    }

    static String list(String name, List<Long> values) {
        return values.stream().map(String::valueOf).collect(Collectors.joining(",", "\t" + name + "=", ""));
    }

    static long microsSince(long nanos) {
        return (System.nanoTime() - nanos) / 1000;
    }

    static void sleepUntil(long nanos) {
        for (long left; (left = nanos - System.nanoTime()) > 0; ) LockSupport.parkNanos(left);
    }

    static void fail(Throwable error) {
        System.err.println(error);
        Runtime.getRuntime().halt(1);
    }
}
