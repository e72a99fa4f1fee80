import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers;

/** Runs one job on Kafka Streams, with the settings that all of them share. */
public class Main {
    public static void main(String[] args) {
        StreamsBuilder topology = new StreamsBuilder();
        new Jobs(topology).named(Options.JOB).to(Options.OUTPUT, Produced.with(Serdes.String(), Serdes.String()));
        KafkaStreams streams = new KafkaStreams(topology.build(), settings());
        // Its logging is off, so it would otherwise fail in silence.
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();
    }

    static Properties settings() {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", Options.BOOTSTRAP);
        settings.put("application.id", Options.APP);
        settings.put("state.dir", Options.STATE_DIR);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("num.stream.threads", Options.PARALLELISM);
        settings.put("commit.interval.ms", Options.COMMIT_MILLIS);
        // A thread commits only between polls.
        settings.put("poll.ms", Options.LIVE ? 5 : 100);
        settings.put("statestore.cache.max.bytes", 256 << 20);
        settings.put("producer.batch.size", Options.BATCH_BYTES);
        settings.put("producer.transaction.timeout.ms", Options.TRANSACTION_MILLIS);
        settings.put("producer.retry.backoff.ms", Options.RETRY_MILLIS);
        settings.put("consumer.max.poll.records", Options.POLL_RECORDS);
        // A partition with more than this is paused, which stalls its fetches.
        settings.put("buffered.records.per.partition", 100_000);
        // A fetch that waits on a finished input holds up the next one for the others.
        settings.put("consumer.fetch.max.wait.ms", 20);
        settings.put("dsl.store.suppliers.class", Options.ON_DISK
                ? BuiltInDslStoreSuppliers.RocksDBDslStoreSuppliers.class
                : BuiltInDslStoreSuppliers.InMemoryDslStoreSuppliers.class);
        return settings;
    }
}
