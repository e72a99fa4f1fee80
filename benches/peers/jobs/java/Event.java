import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.function.Function;

/** The inputs, with only the fields that some job reads. */
public abstract class Event {
    public long ts;

    public static final class Flight extends Event {
        public String carrier;
    }

    public static final class Person extends Event {
        public long id;
        public String name, state;
    }

    public static final class Auction extends Event {
        public long id, seller, category, expires;
    }

    public static final class Bid extends Event {
        public long auction, bidder, price;
    }

    static <E extends Event> Function<byte[], E> parser(Class<E> kind) {
        ObjectReader json = new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES).readerFor(kind);
        return bytes -> {
            try {
                return json.readValue(bytes);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        };
    }

    static String topic(Class<? extends Event> kind) {
        return kind == Flight.class ? Options.INPUT : Options.INPUT + "-" + kind.getSimpleName().toLowerCase();
    }
}
