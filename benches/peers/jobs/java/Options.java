import java.time.Duration;

/** What a run is told, as system properties. It goes on until it is killed. */
final class Options {
    /** {@code count}, or a Nexmark query. */
    static final String JOB = System.getProperty("job");
    static final String BOOTSTRAP = System.getProperty("bootstrap");
    static final String APP = System.getProperty("app");
    static final String INPUT = System.getProperty("input");
    static final int INPUT_PARTITIONS = Integer.getInteger("partitions");
    static final String OUTPUT = System.getProperty("output");
    static final String STATE_DIR = System.getProperty("state");
    static final boolean ON_DISK = Boolean.getBoolean("disk");
    static final int PARALLELISM = Integer.getInteger("parallelism");
    static final long COMMIT_MILLIS = Long.getLong("commit");
    /** Whether latency counts, and not throughput. */
    static final boolean LIVE = Boolean.getBoolean("live");

    static final Duration DISORDER = Duration.ofSeconds(4);
    static final Duration COUNT_WINDOW = Duration.ofMinutes(1);
    static final Duration WINDOW = Duration.ofSeconds(10);
    static final Duration HOP = Duration.ofSeconds(2);

    /** For both engines' Kafka clients. */
    static final String POLL_RECORDS = "10000", BATCH_BYTES = "262144", TRANSACTION_MILLIS = "600000";
    /** A new transaction often has to ask twice, and the default pause is as long as a live commit interval. */
    static final String RETRY_MILLIS = "10";

    static long floor(long time, Duration step) {
        return time - Math.floorMod(time, step.toMillis());
    }
}
