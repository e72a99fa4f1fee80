import java.util.Arrays;
import kafka.Kafka;
import kafka.tools.StorageTool;

/** Formats and runs a Kafka node in one JVM, which halves the cost of starting it. */
public final class Node {
    /** Takes the properties file, then the arguments of the storage tool. */
    public static void main(String[] args) {
        int status = StorageTool.execute(Arrays.copyOfRange(args, 1, args.length), System.out);
        if (status != 0) {
            System.exit(status);
        }
        if (Boolean.getBoolean("with.driver")) {
            new Thread(() -> Driver.main(new String[0])).start();
        }
        Kafka.main(new String[] {args[0]});
    }
}
