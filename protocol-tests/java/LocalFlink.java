import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** A Flink cluster inside this process, which listens on loopback only. */
class LocalFlink {
    static StreamExecutionEnvironment environment(int parallelism) {
        Configuration flink = new Configuration();
        // With restarts on, a failure would show as a hang.
        flink.setString("restart-strategy.type", "none");
        flink.setString("rest.bind-address", "127.0.0.1");
        flink.setString("rest.bind-port", "0");
        flink.setString("jobmanager.bind-host", "127.0.0.1");
        flink.setString("taskmanager.bind-host", "127.0.0.1");
        return StreamExecutionEnvironment.createLocalEnvironment(parallelism, flink);
    }
}
