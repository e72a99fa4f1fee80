import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * A step that is told as time passes, in whole hops. A punctuator would run only after the record that
 * moved the time on, and by then a leap in time has expired what was waiting.
 */
abstract class TimedStep<V> extends Step<V> {
    private final Declared<KeyValueStore<String, Long>> clock = table("clock", Serdes.String(), Serdes.Long());
    private Long complete;

    abstract void take(long key, V value, long time);

    /** No more events will come before {@code to}. The last call ended at {@code from}. */
    abstract void pass(long from, long to);

    @Override
    public void init(ProcessorContext<String, String> context) {
        super.init(context);
        complete = clock.store.get("");
    }

    @Override
    public void process(Record<Long, V> record) {
        long now = Options.floor(context.currentStreamTimeMs() - Options.DISORDER.toMillis(), Options.HOP);
        if (complete == null || now > complete) {
            if (complete != null) {
                pass(complete, now);
            }
            complete = now;
            clock.store.put("", now);
        }
        take(record.key(), record.value(), record.timestamp());
    }
}
