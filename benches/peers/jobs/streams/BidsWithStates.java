import java.time.Instant;
import java.util.HashMap;
import java.util.TreeMap;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.WindowStore;

/**
 * asof. A bid waits until no earlier state can come. The DSL does this with a versioned table and a
 * grace period, but has no versioned store in memory.
 */
final class BidsWithStates extends TimedStep<String> {
    /** Under one key, the waiting bids are in the order of their times. */
    private static final long ALL = 0;
    /** By the person and the time. */
    private final Declared<KeyValueStore<Bytes, String>> versions = table("versions", Serdes.Bytes(), Serdes.String());
    private final Declared<WindowStore<Long, Long>> bidders = recent("bidders", Serdes.Long());

    @Override
    void take(long person, String state, long time) {
        if (state == null) {
            bidders.store.put(ALL, person, time);
        } else {
            versions.store.put(Compact.pair(person, time), state);
        }
    }

    @Override
    void pass(long from, long to) {
        var people = new HashMap<Long, TreeMap<Long, String>>();
        try (var bids = bidders.store.fetch(ALL, Instant.ofEpochMilli(from), Instant.ofEpochMilli(to - 1))) {
            bids.forEachRemaining(bid -> {
                var state = people.computeIfAbsent(bid.value, this::states).floorEntry(bid.key);
                emit(Results.asof(bid.value, bid.key, state == null ? null : state.getValue()));
            });
        }
    }

    private TreeMap<Long, String> states(long person) {
        var states = new TreeMap<Long, String>();
        between(versions.store, person, person).forEach(version -> states.put(Compact.second(version.key), version.value));
        return states;
    }
}
