import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Runs one job on Flink, with the settings that all of them share. */
public class Main {
    public static void main(String[] args) throws Exception {
        var flink = StreamExecutionEnvironment.createLocalEnvironment(Options.PARALLELISM, settings());
        new Jobs(new Sources(flink)).named(Options.JOB).sinkTo(sink());
        flink.execute();
    }

    static Configuration settings() {
        Configuration settings = new Configuration();
        settings.setString("restart-strategy.type", "none");
        settings.setString("rest.bind-address", "127.0.0.1");
        settings.setString("rest.bind-port", "0");
        settings.setString("jobmanager.bind-host", "127.0.0.1");
        settings.setString("taskmanager.bind-host", "127.0.0.1");
        settings.setString("pipeline.object-reuse", "true");
        // A type that would fall back on Kryo is then an error.
        settings.setString("pipeline.generic-types", "false");
        // On a backlog the default of 200 ms spans many windows, whose state would pile up.
        settings.setString("pipeline.auto-watermark-interval", "50 ms");
        settings.setString("execution.buffer-timeout.interval", Options.LIVE ? "5 ms" : "100 ms");
        settings.setString("execution.checkpointing.interval", Options.COMMIT_MILLIS + " ms");
        settings.setString("execution.checkpointing.min-pause", (Options.LIVE ? 0 : Options.COMMIT_MILLIS / 2) + " ms");
        settings.setString("execution.checkpointing.incremental", "true");
        settings.setString("execution.checkpointing.dir", "file://" + Options.STATE_DIR + "/checkpoints");
        settings.setString("state.backend.type", Options.ON_DISK ? "rocksdb" : "hashmap");
        settings.setString("state.backend.rocksdb.timer-service.factory", "HEAP");
        settings.setString("state.backend.rocksdb.use-bloom-filter", "true");
        settings.setString("taskmanager.memory.managed.size", "512m");
        return settings;
    }

    static KafkaSink<String> sink() {
        return KafkaSink.<String>builder()
                .setBootstrapServers(Options.BOOTSTRAP)
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix(Options.APP)
                .setProperty("transaction.timeout.ms", Options.TRANSACTION_MILLIS)
                .setProperty("batch.size", Options.BATCH_BYTES)
                .setProperty("retry.backoff.ms", Options.RETRY_MILLIS)
                // A checkpoint flushes the producer, so lingering delays no result.
                .setProperty("linger.ms", "100")
                .setRecordSerializer(KafkaRecordSerializationSchema.builder()
                        .setTopic(Options.OUTPUT)
                        .setValueSerializationSchema(new SimpleStringSchema())
                        .build())
                .build();
    }
}
