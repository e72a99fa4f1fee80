/** Each job's result as JSON. The generated strings need no escaping, so the peers are spared a JSON writer. */
final class Results {
    static String count(String key, long start, long count) {
        return "{\"key\":\"" + key + "\",\"window_start\":" + start + ",\"count\":" + count + "}";
    }

    static String q5(long start, long auction, long count) {
        return "{\"window_start\":" + start + ",\"auction\":" + auction + ",\"count\":" + count + "}";
    }

    static String q7(long start, long auction, long bidder, long price) {
        return "{\"window_start\":" + start + ",\"auction\":" + auction + ",\"bidder\":" + bidder + ",\"price\":" + price + "}";
    }

    static String q8(long start, long id, String name) {
        return "{\"window_start\":" + start + ",\"id\":" + id + ",\"name\":\"" + name + "\"}";
    }

    static String q9(long auction, long bidder, long price) {
        return "{\"auction\":" + auction + ",\"bidder\":" + bidder + ",\"price\":" + price + "}";
    }

    static String q11(long bidder, long start, long end, long count) {
        return "{\"bidder\":" + bidder + ",\"start\":" + start + ",\"end\":" + end + ",\"count\":" + count + "}";
    }

    static String q20(long auction, long bidder, long price, long ts, long seller) {
        return "{\"auction\":" + auction + ",\"bidder\":" + bidder + ",\"price\":" + price + ",\"ts\":" + ts + ",\"seller\":" + seller + "}";
    }

    static String asof(long bidder, long ts, String state) {
        return "{\"bidder\":" + bidder + ",\"ts\":" + ts + ",\"state\":" + (state == null ? "null" : "\"" + state + "\"") + "}";
    }
}
