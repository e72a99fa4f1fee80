import java.nio.ByteBuffer;
import java.util.Arrays;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;

/** Binary forms for what is repartitioned and stored, so that JSON is parsed only once. */
final class Compact {
    /** Any number of longs, at seven bits a byte. */
    static final Serde<long[]> LONGS = Serdes.serdeFrom(
            (topic, longs) -> longs == null ? null : write(longs), (topic, bytes) -> bytes == null ? null : read(bytes));

    /** A key that sorts by two numbers, if neither is negative. */
    static Bytes pair(long first, long second) {
        return Bytes.wrap(ByteBuffer.allocate(16).putLong(first).putLong(second).array());
    }

    static long first(Bytes pair) {
        return ByteBuffer.wrap(pair.get()).getLong(0);
    }

    static long second(Bytes pair) {
        return ByteBuffer.wrap(pair.get()).getLong(8);
    }

    private static byte[] write(long[] longs) {
        byte[] bytes = new byte[10 * longs.length];
        int length = 0;
        for (long rest : longs) {
            for (; rest >>> 7 != 0; rest >>>= 7) {
                bytes[length++] = (byte) (rest | 0x80);
            }
            bytes[length++] = (byte) rest;
        }
        return Arrays.copyOf(bytes, length);
    }

    private static long[] read(byte[] bytes) {
        int count = 0;
        for (byte part : bytes) {
            count += part < 0 ? 0 : 1;
        }
        long[] longs = new long[count];
        int index = 0, shift = 0;
        for (byte part : bytes) {
            longs[index] |= (part & 0x7fL) << shift;
            shift = part < 0 ? shift + 7 : 0;
            index += part < 0 ? 0 : 1;
        }
        return longs;
    }
}
