import java.time.Instant;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.WindowStore;

/** q9. Only the best bid is kept, once the auction is known. */
final class WinningBids extends TimedStep<long[]> {
    /** The places in an open auction's array. The last three are there once it has a bid. */
    private static final int OPENS = 0, EXPIRES = 1, PRICE = 2, TIME = 3, BIDDER = 4;
    private final Declared<KeyValueStore<Long, long[]>> auctions = table("auctions", Serdes.Long(), Compact.LONGS);
    /** By the expiry and the auction. */
    private final Declared<KeyValueStore<Bytes, byte[]>> timers = table("timers", Serdes.Bytes(), Serdes.ByteArray());
    private final Declared<WindowStore<Long, long[]>> early = recent("early", Compact.LONGS);

    @Override
    void take(long id, long[] value, long time) {
        if (value.length == 1) {
            open(id, time, value[0]);
            return;
        }
        long[] auction = auctions.store.get(id);
        if (auction == null) {
            early.store.put(id, value, time);
            return;
        }
        long[] after = offer(auction, value, time);
        if (after != auction) {
            auctions.store.put(id, after);
        }
    }

    private void open(long id, long time, long expires) {
        long[] auction = {time, expires};
        try (var bids = early.store.fetch(id, Instant.ofEpochMilli(time), Instant.ofEpochMilli(expires))) {
            while (bids.hasNext()) {
                var bid = bids.next();
                auction = offer(auction, bid.value, bid.key);
            }
        }
        auctions.store.put(id, auction);
        timers.store.put(Compact.pair(expires, id), Jobs.NOTHING);
    }

    private static long[] offer(long[] auction, long[] bid, long time) {
        long bidder = bid[0], price = bid[1];
        boolean leads = auction[OPENS] <= time && time <= auction[EXPIRES]
                && (auction.length == PRICE || Rules.beats(price, time, bidder, auction[PRICE], auction[TIME], auction[BIDDER]));
        return leads ? new long[] {auction[OPENS], auction[EXPIRES], price, time, bidder} : auction;
    }

    @Override
    void pass(long from, long to) {
        for (var timer : between(timers.store, from, to - 1)) {
            long id = Compact.second(timer.key);
            long[] auction = auctions.store.delete(id);
            if (auction.length > PRICE) {
                emit(Results.q9(id, auction[BIDDER], auction[PRICE]));
            }
            timers.store.put(timer.key, null);
        }
    }
}
