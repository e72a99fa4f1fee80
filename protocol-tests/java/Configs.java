import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.config.types.Password;
import org.apache.kafka.common.security.JaasContext;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.utils.Utils;

/** Tells tests what Kafka's Java client makes of properties files. Each answer is a line of JSON. */
public final class Configs {
    private static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines();
        switch (args[0]) {
            case "keys" -> keys();
            case "read" -> input.forEach(file -> print(read(Base64.getDecoder().decode(file))));
            case "produce" -> produce(load(args[1]), args[2], input.toList());
            case "start" -> {
                for (String file : input.toList()) {
                    print(start(load(file), args[1]));
                }
            }
            default -> throw new IllegalArgumentException(args[0]);
        }
    }

    private static void print(Object answer) {
        System.out.writeBytes((JSON.valueToTree(answer).toString() + "\n").getBytes(UTF_8));
        System.out.flush();
    }

    /** Every key, with its default and a description of its valid values. */
    private static void keys() {
        for (var def : List.of(ProducerConfig.configDef(), ConsumerConfig.configDef(), AdminClientConfig.configDef())) {
            for (var key : def.configKeys().values()) {
                String usual = key.hasDefault() && key.defaultValue != null ? text(key.defaultValue, key.type) : "";
                print(List.of(key.name, usual, String.valueOf(key.validator)));
            }
        }
    }

    private static String text(Object value, ConfigDef.Type type) {
        return value instanceof Password secret ? secret.value() : ConfigDef.convertToString(value, type).replace("class ", "");
    }

    /** The values that the three clients end up with, and the file's other keys. False if one refuses the file. */
    private static Object read(byte[] file) {
        try {
            var properties = new Properties();
            properties.load(new ByteArrayInputStream(file));
            var values = new HashMap<String, String>();
            properties.forEach((key, value) -> values.put((String) key, ((String) value).trim()));
            complete(properties);
            properties.putIfAbsent("bootstrap.servers", "localhost:9092");
            properties.putIfAbsent("group.id", "group");
            var configs = List.of(new AdminClientConfig(properties), new ConsumerConfig(properties), new ProducerConfig(properties));
            for (var config : configs) {
                config.values().forEach((key, value) -> {
                    if (value != null) {
                        values.put(key, text(value, config.typeOf(key)));
                    }
                });
            }
            if (!values.getOrDefault("sasl.jaas.config", "").isEmpty() && values.get("security.protocol").startsWith("SASL")) {
                var login = JaasContext.loadClientContext(configs.get(0).values()).configurationEntries().get(0);
                login.getOptions().forEach((name, value) -> values.put("sasl." + name, (String) value));
            }
            return values;
        } catch (Exception e) {
            return false;
        }
    }

    private static Properties load(String file) throws Exception {
        return complete(Utils.loadProps(file));
    }

    /** Adds what applications give in code. */
    private static Properties complete(Properties properties) {
        for (String part : List.of("key", "value")) {
            properties.putIfAbsent(part + ".serializer", ByteArraySerializer.class.getName());
            properties.putIfAbsent(part + ".deserializer", ByteArrayDeserializer.class.getName());
        }
        return properties;
    }

    private static void produce(Properties properties, String topic, List<String> keys) {
        try (var producer = new KafkaProducer<byte[], byte[]>(properties)) {
            keys.forEach(key -> producer.send(new ProducerRecord<>(topic, key.getBytes(UTF_8), "v".getBytes(UTF_8))));
        }
    }

    /** The offset at which a new group starts on partition 0. */
    private static long start(Properties properties, String topic) {
        properties.putAll(Map.of("enable.auto.commit", "false", "fetch.max.wait.ms", "50"));
        var partition = new TopicPartition(topic, 0);
        try (var consumer = new KafkaConsumer<byte[], byte[]>(properties)) {
            consumer.assign(List.of(partition));
            return consumer.position(partition, Duration.ofMinutes(1));
        }
    }
}
