import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Collection;
import java.util.List;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Java members of one group. `tests/groups/crowd.rs` describes the lines that come in and go out. */
public class Members {
    static final Set<String> RUNNING = ConcurrentHashMap.newKeySet();

    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        say("all", "ready", "");
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            if (words[0].equals("stop")) {
                RUNNING.remove(words[1]);
                continue;
            }
            var settings = new Properties();
            for (int i = 2; i < words.length; i++) {
                String[] pair = words[i].split("=", 2);
                settings.put(pair[0], pair[1]);
            }
            RUNNING.add(words[1]);
            new Thread(() -> run(words[1], args[0], settings)).start();
        }
    }

    static void say(String name, String verb, Object what) {
        long now = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        System.out.println(now + " " + name + " " + verb + " " + what);
    }

    static void run(String name, String topic, Properties settings) {
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
                public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                    partitions.forEach(p -> say(name, "gain", p.partition()));
                }

                public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                    partitions.forEach(p -> say(name, "drop", p.partition()));
                }

                public void onPartitionsLost(Collection<TopicPartition> partitions) {
                    partitions.forEach(p -> say(name, "lose", p.partition()));
                }
            });
            while (RUNNING.contains(name)) {
                consumer.poll(Duration.ofMillis(100)).forEach(record -> say(name, "read", record.value()));
            }
        } catch (RuntimeException error) {
            say(name, "fail", error);
        }
        say(name, "stop", "");
    }
}
