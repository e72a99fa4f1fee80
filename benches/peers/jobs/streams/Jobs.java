import java.time.Duration;
import java.util.Arrays;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;

/**
 * The jobs in Kafka Streams: in its DSL where that gives final results cheaply, and otherwise as processors.
 *
 * <p>Two inputs are merged before they are repartitioned. One task then reads both in the order of their
 * times, so that neither makes the other late. An event's time travels as its record's timestamp.
 */
record Jobs(StreamsBuilder topology) {
    static final byte[] NOTHING = {};

    KStream<String, String> named(String name) {
        return switch (name) {
            case "count" -> windowCount();
            case "q5" -> hotItems();
            case "q7" -> highestBids();
            case "q8" -> newSellers();
            case "q9" -> lots(auction -> auction.expires).process(Step.of(WinningBids::new));
            case "q11" -> sessions();
            case "q20" -> lots(Rules::wantedSeller).process(Step.of(BidsWithAuctions::new));
            case "asof" -> bidsWithStates();
            default -> throw new IllegalArgumentException(name);
        };
    }

    KStream<String, String> windowCount() {
        var flights = read(Event.Flight.class, flight -> KeyValue.pair(flight.carrier, NOTHING));
        var counts = flights.repartition(shuffle(Serdes.String(), Serdes.ByteArray()))
                .groupByKey().windowedBy(tumbling(Options.COUNT_WINDOW)).count();
        return closed(counts).map((window, count) ->
                KeyValue.pair(window.key(), Results.count(window.key(), window.window().start(), count)));
    }

    /** With several partitions, a second stage could not tell when it had all the counts of a window. */
    KStream<String, String> hotItems() {
        return read(Event.Bid.class, bid -> KeyValue.pair(bid.auction, NOTHING))
                .repartition(shuffle(Serdes.Long(), Serdes.ByteArray()).withNumberOfPartitions(1))
                .process(Step.of(HotItems::new));
    }

    /** All bids have one key, so that each window's partition also gets the later bids that close it. */
    KStream<String, String> highestBids() {
        var bids = read(Event.Bid.class, bid -> KeyValue.pair("", new long[] {bid.price, bid.auction, bid.bidder}));
        var ties = bids.repartition(shuffle(Serdes.String(), Compact.LONGS).withNumberOfPartitions(1))
                .groupByKey().windowedBy(tumbling(Options.WINDOW))
                .reduce((best, bid) -> bid[0] < best[0] ? best : bid[0] > best[0] ? bid
                        : LongStream.concat(Arrays.stream(best), Arrays.stream(bid)).toArray());
        return closed(ties).flatMap((window, best) -> IntStream.range(0, best.length / 3)
                .mapToObj(n -> unkeyed(Results.q7(window.window().start(), best[3 * n + 1], best[3 * n + 2], best[0])))
                .toList());
    }

    /** A value is a plus if the person sells and otherwise a minus, followed by the name if that is known. */
    KStream<String, String> newSellers() {
        var sellers = read(Event.Person.class, person -> KeyValue.pair(person.id, "-" + person.name))
                .merge(read(Event.Auction.class, auction -> KeyValue.pair(auction.seller, "+")))
                .repartition(shuffle(Serdes.Long(), Serdes.String()))
                .groupByKey().windowedBy(tumbling(Options.WINDOW))
                .reduce((known, next) -> next.equals("+") ? "+" + known.substring(1) : known.charAt(0) + next.substring(1));
        return closed(sellers).filter((window, seller) -> seller.startsWith("+") && seller.length() > 1)
                .map((window, seller) -> unkeyed(Results.q8(window.window().start(), window.key(), seller.substring(1))));
    }

    KStream<String, String> sessions() {
        return read(Event.Bid.class, bid -> KeyValue.pair(bid.bidder, NOTHING))
                .repartition(shuffle(Serdes.Long(), Serdes.ByteArray()))
                .process(Step.of(Sessions::new));
    }

    /** A person's value is the state, and a bid has none. */
    KStream<String, String> bidsWithStates() {
        return read(Event.Person.class, person -> KeyValue.pair(person.id, person.state))
                .merge(read(Event.Bid.class, bid -> KeyValue.pair(bid.bidder, (String) null)))
                .repartition(shuffle(Serdes.Long(), Serdes.String()))
                .process(Step.of(BidsWithStates::new));
    }

    /** By auction: one field of the auction itself, or a bid's bidder and price. */
    KStream<Long, long[]> lots(Function<Event.Auction, Long> field) {
        return read(Event.Auction.class, auction -> KeyValue.pair(auction.id, new long[] {field.apply(auction)}))
                .merge(read(Event.Bid.class, bid -> KeyValue.pair(bid.auction, new long[] {bid.bidder, bid.price})))
                .repartition(shuffle(Serdes.Long(), Compact.LONGS));
    }

    <E extends Event, K, V> KStream<K, V> read(Class<E> kind, Function<E, KeyValue<K, V>> fields) {
        Function<byte[], E> json = Event.parser(kind);
        Serde<E> events = Serdes.serdeFrom((topic, event) -> null, (topic, bytes) -> json.apply(bytes));
        var consumed = Consumed.with(Serdes.ByteArray(), events).withTimestampExtractor((record, last) -> ((Event) record.value()).ts);
        return topology.stream(Event.topic(kind), consumed).map((key, event) -> fields.apply(event));
    }

    static <K, V> Repartitioned<K, V> shuffle(Serde<K> keys, Serde<V> values) {
        return Repartitioned.with(keys, values).withNumberOfPartitions(Options.PARALLELISM);
    }

    static TimeWindows tumbling(Duration size) {
        return TimeWindows.ofSizeAndGrace(size, Options.DISORDER);
    }

    static <K, V> KStream<Windowed<K>, V> closed(KTable<Windowed<K>, V> windows) {
        return windows.suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded())).toStream();
    }

    static KeyValue<String, String> unkeyed(String result) {
        return KeyValue.pair(null, result);
    }
}
