import java.util.function.Function;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.function.SerializableFunction;

/** Reads events as tuples of only the fields that a job needs, since tuples have Flink's fastest serializer. */
record Sources(StreamExecutionEnvironment flink) {
    /** The tuple's last field must be the event's time. */
    <E extends Event, T extends Tuple> DataStream<T> read(
            Class<E> kind, SerializableFunction<E, T> fields, TypeInformation<?>... types) {
        var source = KafkaSource.<T>builder()
                .setBootstrapServers(Options.BOOTSTRAP)
                .setTopics(Event.topic(kind))
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setProperty("max.poll.records", Options.POLL_RECORDS)
                .setValueOnlyDeserializer(new Parser<>(kind, fields, Types.<T>TUPLE(types)))
                .build();
        int last = types.length - 1;
        var times = WatermarkStrategy.<T>forBoundedOutOfOrderness(Options.DISORDER)
                .withTimestampAssigner((tuple, kafkaTime) -> tuple.<Long>getField(last));
        // A reader with no partition would hold the watermark back for good.
        return flink.fromSource(source, times, Event.topic(kind))
                .setParallelism(Math.min(Options.PARALLELISM, Options.INPUT_PARTITIONS));
    }

    static final class Parser<E extends Event, T> extends AbstractDeserializationSchema<T> {
        private final Class<E> kind;
        private final SerializableFunction<E, T> fields;
        private transient Function<byte[], E> json;

        Parser(Class<E> kind, SerializableFunction<E, T> fields, TypeInformation<T> type) {
            super(type);
            this.kind = kind;
            this.fields = fields;
        }

        @Override
        public void open(InitializationContext context) {
            json = Event.parser(kind);
        }

        @Override
        public T deserialize(byte[] bytes) {
            return fields.apply(json.apply(bytes));
        }
    }
}
