import com.amazonaws.services.dynamodbv2.local.main.ServerRunner;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.ServerConnector;

/** Starts DynamoDB Local on loopback. Its own main listens on every interface, and it checks no credentials. */
public final class LoopbackDynamoDb {
    public static void main(String[] args) throws Exception {
        var dynamoDb = ServerRunner.createServerFromCommandLineArgs(args);
        var jetty = dynamoDb.getClass().getDeclaredField("server");
        jetty.setAccessible(true);
        for (var connector : ((Server) jetty.get(dynamoDb)).getConnectors()) {
            ((ServerConnector) connector).setHost("127.0.0.1");
        }
        dynamoDb.start();
        dynamoDb.join();
    }
}
