import java.util.ArrayList;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.api.java.tuple.Tuple4;
import org.apache.flink.streaming.api.functions.co.KeyedCoProcessFunction;
import org.apache.flink.util.Collector;

/** q9. An auction is its id, its expiry and its time. Only the best bid is kept, once the auction is known. */
final class WinningBids extends KeyedCoProcessFunction<Long, Tuple3<Long, Long, Long>, Tuple4<Long, Long, Long, Long>, String> {
    private transient ValueState<Tuple3<Long, Long, Long>> auction;
    private transient ValueState<Tuple4<Long, Long, Long, Long>> best;
    private transient ListState<Tuple4<Long, Long, Long, Long>> early;

    @Override
    public void open(OpenContext context) {
        auction = getRuntimeContext().getState(new ValueStateDescriptor<>("auction", Jobs.THREE_LONGS));
        best = getRuntimeContext().getState(new ValueStateDescriptor<>("best", Jobs.BID));
        early = getRuntimeContext().getListState(new ListStateDescriptor<>("early", Jobs.BID));
    }

    @Override
    public void processElement1(Tuple3<Long, Long, Long> opened, Context context, Collector<String> out) throws Exception {
        // Objects are reused, so state takes copies.
        auction.update(opened.copy());
        context.timerService().registerEventTimeTimer(opened.f1);
        for (var bid : early.get()) {
            offer(opened, bid);
        }
        early.clear();
    }

    @Override
    public void processElement2(Tuple4<Long, Long, Long, Long> bid, Context context, Collector<String> out) throws Exception {
        var opened = auction.value();
        if (opened != null) {
            offer(opened, bid);
        } else {
            early.add(bid.copy());
            context.timerService().registerEventTimeTimer(Jobs.sharedTimer(bid.f3));
        }
    }

    private void offer(Tuple3<Long, Long, Long> opened, Tuple4<Long, Long, Long, Long> bid) throws Exception {
        if (opened.f2 <= bid.f3 && bid.f3 <= opened.f1) {
            var known = best.value();
            if (known == null || Rules.beats(bid.f2, bid.f3, bid.f1, known.f2, known.f3, known.f1)) {
                best.update(bid.copy());
            }
        }
    }

    @Override
    public void onTimer(long time, OnTimerContext context, Collector<String> out) throws Exception {
        var opened = auction.value();
        if (opened == null) {
            // An auction that is still to come opens after this time, too late for the bids up to it.
            var later = new ArrayList<Tuple4<Long, Long, Long, Long>>();
            early.get().forEach(later::add);
            later.removeIf(bid -> bid.f3 <= time);
            early.update(later);
        } else if (opened.f1 == time) {
            var winner = best.value();
            if (winner != null) {
                out.collect(Results.q9(winner.f0, winner.f1, winner.f2));
            }
            auction.clear();
            best.clear();
        }
    }
}
