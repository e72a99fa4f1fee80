import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;

/** The window count in Flink. Arguments: BOOTSTRAP APP INPUT OUTPUT STATE_DIR disk|memory. It runs until it is killed. */
public class WindowCount {
    @JsonIgnoreProperties(ignoreUnknown = true)
    public static class Event {
        public String carrier;
        public long ts;
    }

    static class Events extends AbstractDeserializationSchema<Tuple2<String, Long>> {
        static final ObjectReader JSON = new ObjectMapper().readerFor(Event.class);

        @Override
        public Tuple2<String, Long> deserialize(byte[] bytes) throws java.io.IOException {
            Event event = JSON.readValue(bytes);
            return Tuple2.of(event.carrier, event.ts);
        }
    }

    static class Count implements AggregateFunction<Tuple2<String, Long>, Long, Long> {
        public Long createAccumulator() { return 0L; }
        public Long add(Tuple2<String, Long> event, Long count) { return count + 1; }
        public Long getResult(Long count) { return count; }
        public Long merge(Long a, Long b) { return a + b; }
    }

    public static void main(String[] args) throws Exception {
        Configuration settings = new Configuration();
        settings.setString("restart-strategy.type", "none");
        settings.setString("rest.bind-address", "127.0.0.1");
        settings.setString("rest.bind-port", "0");
        settings.setString("jobmanager.bind-host", "127.0.0.1");
        settings.setString("taskmanager.bind-host", "127.0.0.1");
        settings.setString("state.backend.type", args[5].equals("disk") ? "rocksdb" : "hashmap");
        settings.setString("state.backend.rocksdb.localdir", args[4] + "/local");
        settings.setString("execution.checkpointing.incremental", "true");
        settings.setString("execution.checkpointing.dir", "file://" + args[4]);
        settings.setString("execution.checkpointing.min-pause", "500 ms");
        settings.setString("taskmanager.memory.managed.size", "512m");
        var job = StreamExecutionEnvironment.createLocalEnvironment(1, settings);
        job.enableCheckpointing(1000).getConfig().enableObjectReuse();

        var source = KafkaSource.<Tuple2<String, Long>>builder()
                .setBootstrapServers(args[0])
                .setTopics(args[2])
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setProperty("max.poll.records", "10000")
                .setValueOnlyDeserializer(new Events())
                .build();
        var sink = KafkaSink.<String>builder()
                .setBootstrapServers(args[0])
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix(args[1])
                .setProperty("transaction.timeout.ms", "600000")
                .setProperty("batch.size", "262144")
                .setRecordSerializer(KafkaRecordSerializationSchema.builder()
                        .setTopic(args[3])
                        .setValueSerializationSchema(new SimpleStringSchema())
                        .build())
                .build();
        var times = WatermarkStrategy.<Tuple2<String, Long>>forBoundedOutOfOrderness(Duration.ofSeconds(4))
                .withTimestampAssigner((event, kafkaTime) -> event.f1);
        WindowFunction<Long, String, String, TimeWindow> result = (key, window, counts, out) -> out.collect(
                "{\"key\":\"" + key + "\",\"window_start\":" + window.getStart() + ",\"count\":" + counts.iterator().next() + "}");
        job.fromSource(source, times, "events")
                .keyBy(event -> event.f0, Types.STRING)
                .window(TumblingEventTimeWindows.of(Duration.ofMinutes(1)))
                .aggregate(new Count(), result, Types.LONG, Types.STRING)
                .sinkTo(sink);
        job.execute();
    }
}
