import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.SinkFunction;
import org.apache.flink.streaming.api.functions.source.RichParallelSourceFunction;
import org.apache.flink.streaming.api.functions.windowing.ProcessWindowFunction;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.streaming.connectors.kafka.shuffle.FlinkKafkaShuffle;
import org.apache.flink.util.Collector;

/**
 * Either half of a Flink job that is cut in two by FlinkKafkaShuffle. Elements are (key, time).
 *
 * <pre>
 * write BOOTSTRAP TOPIC LANES PARTITIONS SCRIPT     lines of "lane, key, time"; no key means a watermark
 * read  BOOTSTRAP TOPIC LANES PARTITIONS WINDOW_MS  prints "subtask, key, window start, count"
 * </pre>
 *
 * Fields are separated by tabs.
 */
@SuppressWarnings("deprecation")
public class ShuffleJob {
    static final TypeInformation<Tuple2<String, Long>> TYPE = Types.TUPLE(Types.STRING, Types.LONG);

    public static void main(String[] args) throws Exception {
        String topic = args[2];
        int lanes = Integer.parseInt(args[3]);
        int partitions = Integer.parseInt(args[4]);

        Properties kafka = new Properties();
        kafka.setProperty("bootstrap.servers", args[1]);
        kafka.setProperty("producer parallelism", args[3]);
        kafka.setProperty("partition number", args[4]);
        kafka.setProperty("transaction.timeout.ms", "60000");
        kafka.setProperty("isolation.level", "read_committed");
        kafka.setProperty("auto.offset.reset", "earliest");
        kafka.setProperty("group.id", topic);

        StreamExecutionEnvironment env = LocalFlink.environment(partitions);
        env.setMaxParallelism(partitions);

        if (args[0].equals("write")) {
            Script script = new Script(new ArrayList<>(Files.readAllLines(Path.of(args[5]))));
            FlinkKafkaShuffle.writeKeyBy(env.addSource(script, TYPE).setParallelism(lanes), topic, kafka, new ByKey());
        } else {
            FlinkKafkaShuffle.readKeyBy(topic, env, TYPE, kafka, new ByKey())
                    .window(TumblingEventTimeWindows.of(Duration.ofMillis(Long.parseLong(args[5]))))
                    .process(new Count())
                    .addSink(new Print(partitions));
        }
        env.execute(topic);
    }

    static class ByKey implements KeySelector<Tuple2<String, Long>, String> {
        @Override
        public String getKey(Tuple2<String, Long> element) {
            return element.f0;
        }
    }

    static class Script extends RichParallelSourceFunction<Tuple2<String, Long>> {
        final List<String> lines;

        Script(List<String> lines) {
            this.lines = lines;
        }

        @Override
        public void run(SourceContext<Tuple2<String, Long>> out) {
            for (String line : lines) {
                String[] fields = line.split("\t");
                if (Integer.parseInt(fields[0]) != getRuntimeContext().getIndexOfThisSubtask()) {
                    continue;
                }
                long time = Long.parseLong(fields[2]);
                synchronized (out.getCheckpointLock()) {
                    if (fields[1].isEmpty()) {
                        out.emitWatermark(new Watermark(time));
                    } else {
                        out.collectWithTimestamp(Tuple2.of(fields[1], time), time);
                    }
                }
            }
        }

        @Override
        public void cancel() {}
    }

    static class Count extends ProcessWindowFunction<Tuple2<String, Long>, String, String, TimeWindow> {
        @Override
        public void process(String key, Context context, Iterable<Tuple2<String, Long>> elements, Collector<String> out) {
            long count = 0;
            for (Tuple2<String, Long> ignored : elements) {
                count++;
            }
            int subtask = getRuntimeContext().getIndexOfThisSubtask();
            out.collect(subtask + "\t" + key + "\t" + context.window().getStart() + "\t" + count);
        }
    }

    /** Flink's reader never ends, so this ends the process once every subtask has seen the last watermark. */
    static class Print implements SinkFunction<String> {
        static final AtomicInteger FINISHED = new AtomicInteger();
        final int subtasks;

        Print(int subtasks) {
            this.subtasks = subtasks;
        }

        @Override
        public void invoke(String line, Context context) {
            System.out.println(line);
        }

        @Override
        public void writeWatermark(org.apache.flink.api.common.eventtime.Watermark watermark) {
            if (watermark.getTimestamp() == Long.MAX_VALUE && FINISHED.incrementAndGet() == subtasks) {
                System.out.flush();
                System.exit(0);
            }
        }
    }
}
