import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.metrics.KafkaMetric;
import org.apache.kafka.common.metrics.MetricsReporter;
import org.apache.kafka.server.authorizer.AuthorizableRequestContext;
import org.apache.kafka.server.telemetry.ClientTelemetry;
import org.apache.kafka.server.telemetry.ClientTelemetryPayload;
import org.apache.kafka.server.telemetry.ClientTelemetryReceiver;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.Metric;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.MetricsData;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.NumberDataPoint;

/**
 * A broker plugin that decodes pushed metrics with OpenTelemetry's own classes. Each push becomes a
 * line of JSON in the file that is named after the client id, in the directory `metrics.sink`.
 */
@SuppressWarnings({"deprecation", "removal"}) // Its successor is not in Kafka 3.9.
public final class MetricsSink implements MetricsReporter, ClientTelemetry {
    private Path directory;

    @Override
    public void configure(Map<String, ?> configs) {
        directory = Path.of(configs.get("metrics.sink").toString());
    }

    @Override
    public ClientTelemetryReceiver clientReceiver() {
        return this::write;
    }

    private synchronized void write(AuthorizableRequestContext context, ClientTelemetryPayload payload) {
        try {
            List<String> points = MetricsData.parseFrom(payload.data()).getResourceMetricsList().stream()
                .flatMap(resource -> resource.getScopeMetricsList().stream())
                .flatMap(scope -> scope.getMetricsList().stream())
                .flatMap(metric -> points(metric).stream().map(point -> json(metric, point)))
                .toList();
            String line = "{\"instance\":\"%s\",\"terminating\":%s,\"points\":%s}\n"
                .formatted(payload.clientInstanceId(), payload.isTerminating(), points);
            Files.writeString(directory.resolve(context.clientId()), line, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static List<NumberDataPoint> points(Metric metric) {
        return metric.hasSum() ? metric.getSum().getDataPointsList() : metric.getGauge().getDataPointsList();
    }

    private static String json(Metric metric, NumberDataPoint point) {
        String kind = metric.hasSum() && metric.getSum().getIsMonotonic()
            ? metric.getSum().getAggregationTemporality().name()
            : metric.getDataCase().name();
        List<String> labels = point.getAttributesList().stream()
            .map(label -> "\"" + label.getKey() + "=" + label.getValue().getStringValue() + "\"")
            .toList();
        return "{\"name\":\"%s\",\"kind\":\"%s\",\"value\":%s,\"start\":%s,\"time\":%s,\"labels\":%s}"
            .formatted(metric.getName(), kind, point.getAsDouble(), point.getStartTimeUnixNano(), point.getTimeUnixNano(), labels);
    }

    @Override
    public void init(List<KafkaMetric> metrics) {}

    @Override
    public void metricChange(KafkaMetric metric) {}

    @Override
    public void metricRemoval(KafkaMetric metric) {}

    @Override
    public void close() {}
}
