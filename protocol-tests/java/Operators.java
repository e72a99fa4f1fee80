import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.co.ProcessJoinFunction;
import org.apache.flink.streaming.api.functions.windowing.ProcessWindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.EventTimeSessionWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/**
 * Prints Flink's sessions of one input and its interval join of two.
 *
 * <pre>LEFT_FILE RIGHT_FILE DISORDER_MS GAP_MS LOWER_MS UPPER_MS</pre>
 *
 * A file has lines of "key time number".
 */
public class Operators {
    public static void main(String[] args) throws Exception {
        StreamExecutionEnvironment env = LocalFlink.environment(1);

        var left = read(env, args[0], millis(args[2]));
        var right = read(env, args[1], millis(args[2]));
        left.window(EventTimeSessionWindows.withGap(millis(args[3]))).process(new Session()).print();
        left.intervalJoin(right).between(millis(args[4]), millis(args[5])).process(new Pair()).print();
        env.execute();
    }

    static Duration millis(String number) {
        return Duration.ofMillis(Long.parseLong(number));
    }

    static KeyedStream<Tuple3<String, Long, String>, String> read(
            StreamExecutionEnvironment env, String file, Duration disorder) throws Exception {
        var events = Files.readAllLines(Path.of(file)).stream()
                .map(line -> line.split(" "))
                .map(fields -> Tuple3.of(fields[0], Long.parseLong(fields[1]), fields[2]))
                .toList();
        // With one more millisecond, an event that touches a session cannot race the watermark that closes it.
        var times = WatermarkStrategy.<Tuple3<String, Long, String>>forBoundedOutOfOrderness(disorder.plusMillis(1))
                .withTimestampAssigner((event, ignored) -> event.f1);
        return env.fromData(events).assignTimestampsAndWatermarks(times).keyBy(event -> event.f0, Types.STRING);
    }

    static class Session extends ProcessWindowFunction<Tuple3<String, Long, String>, String, String, TimeWindow> {
        @Override
        public void process(String key, Context context, Iterable<Tuple3<String, Long, String>> events, Collector<String> out) {
            long sum = 0;
            for (var event : events) {
                sum += Long.parseLong(event.f2);
            }
            TimeWindow window = context.window();
            out.collect("session " + key + " " + window.getStart() + " " + window.getEnd() + " " + sum + " at " + window.maxTimestamp());
        }
    }

    static class Pair extends ProcessJoinFunction<Tuple3<String, Long, String>, Tuple3<String, Long, String>, String> {
        @Override
        public void processElement(
                Tuple3<String, Long, String> left, Tuple3<String, Long, String> right, Context context, Collector<String> out) {
            out.collect("pair " + left.f0 + " " + left.f2 + " " + right.f2 + " at " + context.getTimestamp());
        }
    }
}
