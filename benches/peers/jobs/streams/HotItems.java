import java.util.HashMap;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.state.KeyValueStore;

/** q5. A hopping window would update five counts for each bid. This counts each hop once and adds those up. */
final class HotItems extends TimedStep<byte[]> {
    private static final long HOP = Options.HOP.toMillis(), WINDOW = Options.WINDOW.toMillis();
    /** By the hop's start and the auction. */
    private final Declared<KeyValueStore<Bytes, Long>> counts = table("counts", Serdes.Bytes(), Serdes.Long());

    @Override
    void take(long auction, byte[] nothing, long time) {
        Bytes key = Compact.pair(Options.floor(time, Options.HOP), auction);
        Long count = counts.store.get(key);
        counts.store.put(key, count == null ? 1 : count + 1);
    }

    @Override
    void pass(long from, long to) {
        for (long start = from + HOP - WINDOW; start + WINDOW <= to; start += HOP) {
            var sums = new HashMap<Long, Long>();
            for (var hop : between(counts.store, start, start + WINDOW - 1)) {
                sums.merge(Compact.second(hop.key), hop.value, Long::sum);
                if (Compact.first(hop.key) == start) {
                    counts.store.put(hop.key, null);
                }
            }
            long most = sums.values().stream().reduce(0L, Math::max);
            for (var sum : sums.entrySet()) {
                if (sum.getValue() == most) {
                    emit(Results.q5(start, sum.getKey(), most));
                }
            }
        }
    }
}
