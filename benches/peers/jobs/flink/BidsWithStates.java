import java.util.ArrayList;
import java.util.TreeMap;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.streaming.api.functions.co.KeyedCoProcessFunction;
import org.apache.flink.util.Collector;

/** asof. A person is an id, a state and a time. A bid waits for the watermark, after which no earlier state can come. */
final class BidsWithStates extends KeyedCoProcessFunction<Long, Tuple3<Long, String, Long>, Tuple2<Long, Long>, String> {
    private transient ListState<Tuple2<Long, String>> versions;
    private transient ListState<Long> bidTimes;

    @Override
    public void open(OpenContext context) {
        versions = getRuntimeContext().getListState(new ListStateDescriptor<>("versions", Types.TUPLE(Types.LONG, Types.STRING)));
        bidTimes = getRuntimeContext().getListState(new ListStateDescriptor<>("bids", Types.LONG));
    }

    @Override
    public void processElement1(Tuple3<Long, String, Long> person, Context context, Collector<String> out) throws Exception {
        versions.add(Tuple2.of(person.f2, person.f1));
    }

    @Override
    public void processElement2(Tuple2<Long, Long> bid, Context context, Collector<String> out) throws Exception {
        bidTimes.add(bid.f1);
        context.timerService().registerEventTimeTimer(Jobs.sharedTimer(bid.f1));
    }

    @Override
    public void onTimer(long time, OnTimerContext context, Collector<String> out) throws Exception {
        var states = new TreeMap<Long, String>();
        versions.get().forEach(version -> states.put(version.f0, version.f1));
        var later = new ArrayList<Long>();
        for (Long ts : bidTimes.get()) {
            if (ts > time) {
                later.add(ts);
            } else {
                var state = states.floorEntry(ts);
                out.collect(Results.asof(context.getCurrentKey(), ts, state == null ? null : state.getValue()));
            }
        }
        bidTimes.update(later);
    }
}
