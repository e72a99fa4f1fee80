import static org.apache.flink.api.common.typeinfo.Types.BOOLEAN;
import static org.apache.flink.api.common.typeinfo.Types.LONG;
import static org.apache.flink.api.common.typeinfo.Types.STRING;
import static org.apache.flink.api.common.typeinfo.Types.TUPLE;

import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.api.java.tuple.Tuple4;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.windowing.assigners.EventTimeSessionWindows;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;

/** The jobs in Flink's DataStream API. Every window is aggregated as its events arrive. */
record Jobs(Sources sources) {
    /** The auction, the bidder, the price and the time. */
    static final TypeInformation<Tuple4<Long, Long, Long, Long>> BID = TUPLE(LONG, LONG, LONG, LONG);
    static final TypeInformation<Tuple3<Long, Long, Long>> THREE_LONGS = TUPLE(LONG, LONG, LONG);

    DataStream<String> named(String name) {
        return switch (name) {
            case "count" -> windowCount();
            case "q5" -> hotItems();
            case "q7" -> highestBids();
            case "q8" -> newSellers();
            case "q9" -> winningBids();
            case "q11" -> sessions();
            case "q20" -> bidsWithAuctions();
            case "asof" -> bidsWithStates();
            default -> throw new IllegalArgumentException(name);
        };
    }

    DataStream<String> windowCount() {
        return sources.read(Event.Flight.class, flight -> Tuple2.of(flight.carrier, flight.ts), STRING, LONG)
                .keyBy(flight -> flight.f0, STRING)
                .window(TumblingEventTimeWindows.of(Options.COUNT_WINDOW))
                .aggregate(new Count<>(), (key, window, count, out) ->
                        out.collect(Results.count(key, window.getStart(), count.iterator().next())), LONG, STRING);
    }

    /** A sliding window would update five counts for each bid. This counts each hop once and adds those up. */
    DataStream<String> hotItems() {
        DataStream<Tuple2<Long, Long>> hops = sources.read(Event.Bid.class, bid -> Tuple2.of(bid.auction, bid.ts), LONG, LONG)
                .keyBy(bid -> bid.f0, LONG)
                .window(TumblingEventTimeWindows.of(Options.HOP))
                .aggregate(new Count<>(), (auction, hop, count, out) ->
                        out.collect(Tuple2.of(auction, count.iterator().next())), LONG, TUPLE(LONG, LONG));
        return DataStreamUtils.reinterpretAsKeyedStream(hops, hop -> hop.f0, LONG)
                .window(SlidingEventTimeWindows.of(Options.WINDOW, Options.HOP))
                .reduce((a, b) -> Tuple2.of(a.f0, a.f1 + b.f1), (auction, window, sum, out) ->
                        out.collect(Tuple3.of(window.getStart(), auction, sum.iterator().next().f1)), THREE_LONGS)
                .keyBy(count -> count.f0, LONG)
                .process(new Highest<>(count -> count.f2, count -> Results.q5(count.f0, count.f1, count.f2)), STRING);
    }

    DataStream<String> highestBids() {
        return bids().keyBy(bid -> Options.floor(bid.f3, Options.WINDOW), LONG)
                .process(new Highest<>(bid -> bid.f2,
                        bid -> Results.q7(Options.floor(bid.f3, Options.WINDOW), bid.f0, bid.f1, bid.f2)), STRING);
    }

    /** Each tuple has a person, a name unless it is empty, and whether the person sells. */
    DataStream<String> newSellers() {
        TypeInformation<?>[] types = {LONG, STRING, BOOLEAN, LONG};
        return sources.read(Event.Person.class, person -> Tuple4.of(person.id, person.name, false, person.ts), types)
                .union(sources.read(Event.Auction.class, auction -> Tuple4.of(auction.seller, "", true, auction.ts), types))
                .keyBy(seller -> seller.f0, LONG)
                .window(TumblingEventTimeWindows.of(Options.WINDOW))
                .reduce((a, b) -> Tuple4.of(a.f0, b.f1.isEmpty() ? a.f1 : b.f1, a.f2 || b.f2, a.f3), (id, window, sellers, out) -> {
                    var seller = sellers.iterator().next();
                    if (seller.f2 && !seller.f1.isEmpty()) {
                        out.collect(Results.q8(window.getStart(), id, seller.f1));
                    }
                }, STRING);
    }

    DataStream<String> winningBids() {
        return sources.read(Event.Auction.class, auction -> Tuple3.of(auction.id, auction.expires, auction.ts), LONG, LONG, LONG)
                .connect(bids())
                .keyBy(auction -> auction.f0, bid -> bid.f0, LONG)
                .process(new WinningBids(), STRING);
    }

    DataStream<String> sessions() {
        return bidders().keyBy(bid -> bid.f0, LONG)
                .window(EventTimeSessionWindows.withGap(Options.WINDOW))
                .aggregate(new Count<>(), (bidder, session, count, out) ->
                        out.collect(Results.q11(bidder, session.getStart(), session.getEnd(), count.iterator().next())), LONG, STRING);
    }

    DataStream<String> bidsWithAuctions() {
        return sources.read(Event.Auction.class, auction -> Tuple3.of(auction.id, Rules.wantedSeller(auction), auction.ts), LONG, LONG, LONG)
                .connect(bids())
                .keyBy(auction -> auction.f0, bid -> bid.f0, LONG)
                .process(new BidsWithAuctions(), STRING);
    }

    DataStream<String> bidsWithStates() {
        return sources.read(Event.Person.class, person -> Tuple3.of(person.id, person.state, person.ts), LONG, STRING, LONG)
                .connect(bidders())
                .keyBy(person -> person.f0, bid -> bid.f0, LONG)
                .process(new BidsWithStates(), STRING);
    }

    DataStream<Tuple4<Long, Long, Long, Long>> bids() {
        return sources.read(Event.Bid.class, bid -> Tuple4.of(bid.auction, bid.bidder, bid.price, bid.ts), LONG, LONG, LONG, LONG);
    }

    DataStream<Tuple2<Long, Long>> bidders() {
        return sources.read(Event.Bid.class, bid -> Tuple2.of(bid.bidder, bid.ts), LONG, LONG);
    }

    /** The end of the time's second. Flink keeps one timer for each key and time, so a key's events share it. */
    static long sharedTimer(long time) {
        return time - Math.floorMod(time, 1000) + 999;
    }

    static final class Count<T> implements AggregateFunction<T, Long, Long> {
        public Long createAccumulator() { return 0L; }
        public Long add(T event, Long count) { return count + 1; }
        public Long getResult(Long count) { return count; }
        public Long merge(Long a, Long b) { return a + b; }
    }
}
