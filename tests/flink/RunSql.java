import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;

/** Runs the statements of a file in a Flink of its own, which listens only on loopback. Further arguments are settings. */
public class RunSql {
    public static void main(String[] arguments) throws Exception {
        Configuration settings = new Configuration();
        for (String key : new String[] {"rest.address", "rest.bind-address", "jobmanager.rpc.address",
                "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host"}) {
            settings.setString(key, "127.0.0.1");
        }
        settings.setString("rest.bind-port", "0");
        settings.setString("table.local-time-zone", "UTC");
        for (int index = 1; index < arguments.length; index++) {
            String[] setting = arguments[index].split("=", 2);
            settings.setString(setting[0], setting[1]);
        }
        TableEnvironment flink = TableEnvironment.create(settings);
        int status = 0;
        for (String statement : Files.readString(Path.of(arguments[0])).split(";\\s*\n")) {
            if (statement.isBlank()) {
                continue;
            }
            try {
                TableResult result = flink.executeSql(statement);
                if (statement.strip().startsWith("SELECT")) {
                    result.collect().forEachRemaining(System.out::println);
                }
                result.await();
            } catch (Exception error) {
                Throwable cause = error;
                while (cause.getCause() != null) {
                    cause = cause.getCause();
                }
                System.err.println(statement.strip() + "\n" + cause + "\n");
                status = 1;
            }
        }
        System.exit(status);
    }
}
