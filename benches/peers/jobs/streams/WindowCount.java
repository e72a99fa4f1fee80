import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;

/** The window count in Kafka Streams. Arguments: BOOTSTRAP APP INPUT OUTPUT STATE_DIR disk|memory. It runs until it is killed. */
public class WindowCount {
    @JsonIgnoreProperties(ignoreUnknown = true)
    public static class Event {
        public String carrier;
        public long ts;
    }

    static final ObjectReader JSON = new ObjectMapper().readerFor(Event.class);

    static Event parse(String topic, byte[] bytes) {
        try {
            return JSON.readValue(bytes);
        } catch (java.io.IOException e) {
            throw new java.io.UncheckedIOException(e);
        }
    }

    public static void main(String[] args) {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("application.id", args[1]);
        settings.put("state.dir", args[4]);
        settings.put("processing.guarantee", "exactly_once_v2");
        // Ten times the default interval under exactly-once, so that its cache can absorb updates.
        settings.put("commit.interval.ms", "1000");
        settings.put("statestore.cache.max.bytes", "268435456");
        settings.put("producer.batch.size", "262144");
        settings.put("producer.transaction.timeout.ms", "600000");
        settings.put("consumer.max.poll.records", "10000");
        settings.put("dsl.store.suppliers.class", "org.apache.kafka.streams.state.BuiltInDslStoreSuppliers$"
                + (args[5].equals("disk") ? "RocksDB" : "InMemory") + "DslStoreSuppliers");

        var events = Serdes.<Event>serdeFrom((topic, event) -> null, WindowCount::parse);
        StreamsBuilder job = new StreamsBuilder();
        job.stream(args[2], Consumed.with(Serdes.ByteArray(), events).withTimestampExtractor((record, last) -> ((Event) record.value()).ts))
                .map((key, event) -> KeyValue.pair(event.carrier, new byte[0]))
                .repartition(Repartitioned.with(Serdes.String(), Serdes.ByteArray()).withNumberOfPartitions(6))
                .groupByKey(Grouped.with(Serdes.String(), Serdes.ByteArray()))
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofSeconds(4)))
                .count(Materialized.with(Serdes.String(), Serdes.Long()))
                .suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))
                .toStream()
                .map((window, count) -> KeyValue.pair(window.key(),
                        "{\"key\":\"" + window.key() + "\",\"window_start\":" + window.window().start() + ",\"count\":" + count + "}"))
                .to(args[3], Produced.with(Serdes.String(), Serdes.String()));
        new KafkaStreams(job.build(), settings).start();
    }
}
