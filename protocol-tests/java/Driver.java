import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Lets tests work Kafka's Java client. Each connection is one producer or one dump.
 * A message is a count and that many length-prefixed fields, where length -1 is null.
 */
public final class Driver {
    private final DataInputStream in;
    private final DataOutputStream out;

    private Driver(Socket socket) throws IOException {
        socket.setTcpNoDelay(true);
        in = new DataInputStream(new BufferedInputStream(socket.getInputStream()));
        out = new DataOutputStream(new BufferedOutputStream(socket.getOutputStream()));
    }

    public static void main(String[] args) {
        try (var server = new ServerSocket(0, 50, InetAddress.getByName("127.0.0.1"))) {
            System.out.println("driver port " + server.getLocalPort());
            while (true) {
                Socket socket = server.accept();
                new Thread(() -> serve(socket)).start();
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static void serve(Socket socket) {
        try (socket) {
            new Driver(socket).run();
        } catch (IOException e) {
            // The test hung up, which is how every conversation ends.
        }
    }

    private void run() throws IOException {
        byte[][] opening = read();
        var properties = new Properties();
        for (int i = 2; i < opening.length; i += 2) {
            properties.put(text(opening[i]), text(opening[i + 1]));
        }
        try {
            if (text(opening[0]).equals("dump")) {
                dump(text(opening[1]), properties);
            } else {
                produce(properties);
            }
        } catch (IOException e) {
            throw e;
        } catch (Exception e) {
            write(List.of("error", e));
            out.flush();
            // Closing with input unread would reset the connection and lose the message.
            in.transferTo(java.io.OutputStream.nullOutputStream());
        }
    }

    private void produce(Properties properties) throws Exception {
        var bytes = new ByteArraySerializer();
        var producer = new KafkaProducer<>(properties, bytes, bytes);
        var sent = new ArrayList<Future<RecordMetadata>>();
        try {
            if (properties.containsKey("transactional.id")) {
                producer.initTransactions();
            }
            done();
            while (true) {
                byte[][] fields = read();
                switch (text(fields[0])) {
                    case "send" -> {
                        sent.add(producer.send(record(fields)));
                        continue;
                    }
                    case "begin" -> producer.beginTransaction();
                    case "commit" -> producer.commitTransaction();
                    case "abort" -> producer.abortTransaction();
                    case "flush" -> {
                        producer.flush();
                        for (var future : sent) {
                            write(List.of("sent", future.get().partition(), future.get().offset()));
                        }
                        sent.clear();
                    }
                    default -> throw new IllegalArgumentException(text(fields[0]));
                }
                done();
            }
        } finally {
            producer.close(Duration.ZERO);
        }
    }

    private static ProducerRecord<byte[], byte[]> record(byte[][] fields) {
        Integer partition = fields[2] == null ? null : Integer.valueOf(text(fields[2]));
        Long timestamp = fields[3] == null ? null : Long.valueOf(text(fields[3]));
        var record = new ProducerRecord<>(text(fields[1]), partition, timestamp, fields[4], fields[5]);
        for (int i = 6; i < fields.length; i += 2) {
            record.headers().add(text(fields[i]), fields[i + 1]);
        }
        return record;
    }

    private void dump(String topic, Properties properties) throws IOException {
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(properties, bytes, bytes)) {
            var partitions = consumer.partitionsFor(topic).stream()
                    .map(info -> new TopicPartition(topic, info.partition()))
                    .toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
                for (var r : consumer.poll(Duration.ofMillis(50))) {
                    var fields = new ArrayList<Object>(Arrays.asList(
                            "record", r.partition(), r.offset(), r.timestamp(), r.timestampType(), r.key(), r.value()));
                    for (var header : r.headers()) {
                        fields.add(header.key());
                        fields.add(header.value());
                    }
                    write(fields);
                }
            }
            done();
        }
    }

    private byte[][] read() throws IOException {
        byte[][] fields = new byte[in.readInt()][];
        for (int i = 0; i < fields.length; i++) {
            int length = in.readInt();
            fields[i] = length < 0 ? null : in.readNBytes(length);
        }
        return fields;
    }

    private void write(List<Object> fields) throws IOException {
        out.writeInt(fields.size());
        for (Object field : fields) {
            if (field == null) {
                out.writeInt(-1);
            } else {
                byte[] bytes = field instanceof byte[] raw ? raw : field.toString().getBytes(UTF_8);
                out.writeInt(bytes.length);
                out.write(bytes);
            }
        }
    }

    private void done() throws IOException {
        write(List.of("done"));
        out.flush();
    }

    private static String text(byte[] bytes) {
        return new String(bytes, UTF_8);
    }
}
