import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Supplier;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.ProcessorSupplier;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.StoreBuilder;
import org.apache.kafka.streams.state.Stores;
import org.apache.kafka.streams.state.WindowStore;

/** A processor that declares its stores where it uses them, in memory or on disk as the run asks. */
abstract class Step<V> implements Processor<Long, V, String, String> {
    private final Set<StoreBuilder<?>> builders = new HashSet<>();
    private final List<Runnable> openers = new ArrayList<>();
    ProcessorContext<String, String> context;

    /** Holds its store from the time that the task starts. */
    final class Declared<S> {
        S store;

        @SuppressWarnings("unchecked")
        private Declared(StoreBuilder<?> builder) {
            builders.add(builder);
            openers.add(() -> store = (S) context.getStateStore(builder.name()));
        }
    }

    static <V> ProcessorSupplier<Long, V, String, String> of(Supplier<Step<V>> steps) {
        Set<StoreBuilder<?>> stores = steps.get().builders;
        return new ProcessorSupplier<>() {
            public Processor<Long, V, String, String> get() { return steps.get(); }
            public Set<StoreBuilder<?>> stores() { return stores; }
        };
    }

    /** It is cached, so that the changelog gets only a key's last value in each commit. */
    <K, T> Declared<KeyValueStore<K, T>> table(String name, Serde<K> keys, Serde<T> values) {
        var bytes = Options.ON_DISK ? Stores.persistentKeyValueStore(name) : Stores.inMemoryKeyValueStore(name);
        return new Declared<>(Stores.keyValueStoreBuilder(bytes, keys, values).withCachingEnabled());
    }

    /** Values by key and time. They expire together once they are well behind the disorder, so none needs a delete. */
    <T> Declared<WindowStore<Long, T>> recent(String name, Serde<T> values) {
        Duration kept = Options.DISORDER.multipliedBy(2), size = Duration.ofMillis(1);
        var bytes = Options.ON_DISK
                ? Stores.persistentWindowStore(name, kept, size, true)
                : Stores.inMemoryWindowStore(name, kept, size, true);
        return new Declared<>(Stores.windowStoreBuilder(bytes, Serdes.Long(), values));
    }

    /** The entries whose key's first number is in this range, with both ends included. */
    static <T> List<KeyValue<Bytes, T>> between(KeyValueStore<Bytes, T> store, long from, long to) {
        var entries = new ArrayList<KeyValue<Bytes, T>>();
        try (var range = store.range(Compact.pair(from, 0), Compact.pair(to, -1))) {
            range.forEachRemaining(entries::add);
        }
        return entries;
    }

    void emit(String result) {
        context.forward(new Record<>((String) null, result, context.currentStreamTimeMs()));
    }

    @Override
    public void init(ProcessorContext<String, String> context) {
        this.context = context;
        openers.forEach(Runnable::run);
    }
}
