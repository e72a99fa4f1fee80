import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/** q20. A join with a table would drop a bid that comes before its auction, so this keeps it until then. */
final class BidsWithAuctions extends Step<long[]> {
    private final Declared<KeyValueStore<Long, Long>> sellers = table("sellers", Serdes.Long(), Serdes.Long());
    /** The bidder, the price and the time, by the auction and the bid's offset. */
    private final Declared<KeyValueStore<Bytes, long[]>> early = table("early", Serdes.Bytes(), Compact.LONGS);

    @Override
    public void process(Record<Long, long[]> record) {
        long auction = record.key();
        long[] value = record.value();
        if (value.length == 1) {
            sellers.store.put(auction, value[0]);
            for (var bid : between(early.store, auction, auction)) {
                join(auction, bid.value, value[0]);
                early.store.put(bid.key, null);
            }
            return;
        }
        long[] bid = {value[0], value[1], record.timestamp()};
        Long seller = sellers.store.get(auction);
        if (seller == null) {
            early.store.put(Compact.pair(auction, context.recordMetadata().orElseThrow().offset()), bid);
        } else {
            join(auction, bid, seller);
        }
    }

    private void join(long auction, long[] bid, long seller) {
        if (seller != Rules.UNWANTED) {
            emit(Results.q20(auction, bid[0], bid[1], bid[2], seller));
        }
    }
}
