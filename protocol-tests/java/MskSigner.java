import java.nio.charset.StandardCharsets;
import software.amazon.awssdk.auth.credentials.EnvironmentVariableCredentialsProvider;
import software.amazon.msk.auth.iam.internals.AWS4SignedPayloadGenerator;
import software.amazon.msk.auth.iam.internals.AuthenticationRequestParams;

/** Prints what AWS's library sends to each host that it is given, with the credentials in the environment. */
public final class MskSigner {
    public static void main(String[] hosts) throws Exception {
        var credentials = EnvironmentVariableCredentialsProvider.create().resolveCredentials();
        for (String host : hosts) {
            var request = AuthenticationRequestParams.create(host, credentials, "java");
            String payload;
            // It reads the clock twice, and so sometimes signs for a second less.
            do {
                payload = new String(new AWS4SignedPayloadGenerator().signedPayload(request), StandardCharsets.UTF_8);
            } while (!payload.contains("\"900\""));
            System.out.println(payload);
        }
    }
}
