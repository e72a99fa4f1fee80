/** The parts of the queries that do not depend on the engine. */
final class Rules {
    /** Stands for the seller of an auction that q20 leaves out. */
    static final long UNWANTED = Long.MIN_VALUE;

    static long wantedSeller(Event.Auction auction) {
        return auction.category == 10 ? auction.seller : UNWANTED;
    }

    /** In q9 the higher bid wins, then the earlier, then the lower bidder. */
    static boolean beats(long price, long ts, long bidder, long bestPrice, long bestTs, long bestBidder) {
        return price != bestPrice ? price > bestPrice : ts != bestTs ? ts < bestTs : bidder < bestBidder;
    }
}
