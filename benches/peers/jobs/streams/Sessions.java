import java.util.stream.LongStream;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.state.KeyValueStore;

/** q11. The DSL's session windows search a range of their store for each bid. This needs one cached read. */
final class Sessions extends TimedStep<byte[]> {
    private static final long GAP = Options.WINDOW.toMillis();
    /** Three numbers for each of a bidder's open sessions: the first time, the last time and the count. */
    private final Declared<KeyValueStore<Long, long[]>> open = table("open", Serdes.Long(), Compact.LONGS);
    /** By time and bidder. A session that has grown gets a new timer only when its old one fires. */
    private final Declared<KeyValueStore<Bytes, byte[]>> timers = table("timers", Serdes.Bytes(), Serdes.ByteArray());

    @Override
    void take(long bidder, byte[] nothing, long time) {
        long[] known = open.store.get(bidder);
        long first = time, last = time, count = 1;
        var after = LongStream.builder();
        for (int at = 0; known != null && at < known.length; at += 3) {
            if (known[at] - GAP <= time && time <= known[at + 1] + GAP) {
                first = Math.min(first, known[at]);
                last = Math.max(last, known[at + 1]);
                count += known[at + 2];
            } else {
                after.add(known[at]).add(known[at + 1]).add(known[at + 2]);
            }
        }
        open.store.put(bidder, after.add(first).add(last).add(count).build().toArray());
        if (count == 1) {
            timers.store.put(Compact.pair(time + GAP, bidder), Jobs.NOTHING);
        }
    }

    @Override
    void pass(long from, long to) {
        for (var timer : between(timers.store, from, to - 1)) {
            timers.store.put(timer.key, null);
            close(Compact.second(timer.key), to);
        }
    }

    private void close(long bidder, long before) {
        long[] known = open.store.get(bidder);
        var after = LongStream.builder();
        for (int at = 0; known != null && at < known.length; at += 3) {
            long end = known[at + 1] + GAP;
            if (end < before) {
                emit(Results.q11(bidder, known[at], end, known[at + 2]));
            } else {
                after.add(known[at]).add(known[at + 1]).add(known[at + 2]);
                timers.store.put(Compact.pair(end, bidder), Jobs.NOTHING);
            }
        }
        long[] left = after.build().toArray();
        open.store.put(bidder, left.length == 0 ? null : left);
    }
}
