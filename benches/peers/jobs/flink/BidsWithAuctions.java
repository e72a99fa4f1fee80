import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.api.java.tuple.Tuple4;
import org.apache.flink.streaming.api.functions.co.KeyedCoProcessFunction;
import org.apache.flink.util.Collector;

/** q20. An auction is its id, its seller and its time. A bid is kept only while its auction is missing. */
final class BidsWithAuctions extends KeyedCoProcessFunction<Long, Tuple3<Long, Long, Long>, Tuple4<Long, Long, Long, Long>, String> {
    private transient ValueState<Long> seller;
    private transient ListState<Tuple4<Long, Long, Long, Long>> early;

    @Override
    public void open(OpenContext context) {
        seller = getRuntimeContext().getState(new ValueStateDescriptor<>("seller", Types.LONG));
        early = getRuntimeContext().getListState(new ListStateDescriptor<>("early", Jobs.BID));
    }

    @Override
    public void processElement1(Tuple3<Long, Long, Long> auction, Context context, Collector<String> out) throws Exception {
        seller.update(auction.f1);
        var bids = early.get();
        if (bids.iterator().hasNext()) {
            bids.forEach(bid -> join(bid, auction.f1, out));
            early.clear();
        }
    }

    @Override
    public void processElement2(Tuple4<Long, Long, Long, Long> bid, Context context, Collector<String> out) throws Exception {
        Long known = seller.value();
        if (known == null) {
            early.add(bid.copy());
        } else {
            join(bid, known, out);
        }
    }

    private static void join(Tuple4<Long, Long, Long, Long> bid, long seller, Collector<String> out) {
        if (seller != Rules.UNWANTED) {
            out.collect(Results.q20(bid.f0, bid.f1, bid.f2, bid.f3, seller));
        }
    }
}
