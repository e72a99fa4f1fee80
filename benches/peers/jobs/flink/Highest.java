import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;
import org.apache.flink.util.function.SerializableFunction;

/** For each window's start, the values that tie for the highest score. Unlike an aggregate, it writes no state for a lower one. */
final class Highest<T> extends KeyedProcessFunction<Long, T, String> {
    private final SerializableFunction<T, Long> score;
    private final SerializableFunction<T, String> result;
    private transient ValueState<Long> best;
    private transient ListState<String> ties;

    Highest(SerializableFunction<T, Long> score, SerializableFunction<T, String> result) {
        this.score = score;
        this.result = result;
    }

    @Override
    public void open(OpenContext context) {
        best = getRuntimeContext().getState(new ValueStateDescriptor<>("best", Types.LONG));
        ties = getRuntimeContext().getListState(new ListStateDescriptor<>("ties", Types.STRING));
    }

    @Override
    public void processElement(T value, Context context, Collector<String> out) throws Exception {
        long next = score.apply(value);
        Long known = best.value();
        if (known == null || next > known) {
            context.timerService().registerEventTimeTimer(context.getCurrentKey() + Options.WINDOW.toMillis() - 1);
            best.update(next);
            ties.clear();
        } else if (next < known) {
            return;
        }
        ties.add(result.apply(value));
    }

    @Override
    public void onTimer(long time, OnTimerContext context, Collector<String> out) throws Exception {
        ties.get().forEach(out::collect);
        ties.clear();
        best.clear();
    }
}
