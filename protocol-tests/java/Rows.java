import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** The failover benchmark's job in Kafka Streams. It stores long values, and answers a short one with its key's length. */
public class Rows extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
    @Override
    public void process(Record<byte[], byte[]> record) {
        KeyValueStore<byte[], byte[]> rows = context().getStateStore("rows");
        if (record.value().length > 100) {
            rows.put(record.key(), record.value());
        } else {
            byte[] row = rows.get(record.key());
            context().forward(record.withValue((new String(record.value()) + " " + (row == null ? 0 : row.length)).getBytes()));
        }
    }

    /** The brokers, the application, its state directory, the standbys and the session timeout. */
    public static void main(String[] args) {
        var rows = Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("rows"), Serdes.ByteArray(), Serdes.ByteArray());
        Topology topology = new Topology().addSource("in", args[1] + "-in").addProcessor("step", Rows::new, "in")
                .addStateStore(rows, "step").addSink("out", args[1] + "-out", "step");
        Properties settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("application.id", args[1]);
        settings.put("state.dir", args[2]);
        settings.put("num.standby.replicas", args[3]);
        settings.put("consumer.session.timeout.ms", args[4]);
        // The next owner waits for a killed copy's open transaction.
        settings.put("producer.transaction.timeout.ms", args[4]);
        settings.put("consumer.heartbeat.interval.ms", 250);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.ByteArraySerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);
        settings.put("poll.ms", 5);
        settings.put("producer.batch.size", 262144);
        settings.put("producer.retry.backoff.ms", 10);
        // The least that it allows, and enough warm-ups for every task at once.
        settings.put("probing.rebalance.interval.ms", 60_000);
        settings.put("max.warmup.replicas", 6);
        KafkaStreams streams = new KafkaStreams(topology, settings);
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();
    }
}
