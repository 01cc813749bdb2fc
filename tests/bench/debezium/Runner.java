import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.JsonByteArray;
import io.debezium.engine.format.KeyValueHeaderChangeEventFormat;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/**
 * Runs Debezium's engine once for each line of standard input, which names a properties file. The JVM stays warm between runs.
 * A run ends after runner.records records whose topics start with runner.topic, and stores the offset of the last of those.
 * It then prints its CPU time in nanoseconds and the sum of the keys' hashes, and writes the records to runner.file, if that is set.
 */
public class Runner implements DebeziumEngine.ChangeConsumer<ChangeEvent<byte[], byte[]>> {
    private final String topic;
    private final String file;
    private final List<String> lines = new ArrayList<>();
    /** Completes with the process's CPU time at the last record. */
    private final CompletableFuture<Long> finished = new CompletableFuture<>();
    private long left;
    private int keyHashes;

    private Runner(Properties settings) {
        topic = settings.getProperty("runner.topic");
        file = settings.getProperty("runner.file");
        left = Long.parseLong(settings.getProperty("runner.records"));
    }

    public static void main(String[] arguments) {
        try (var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            for (String path; (path = requests.readLine()) != null;) {
                var settings = new Properties();
                try (var text = Files.newBufferedReader(Path.of(path))) {
                    settings.load(text);
                }
                new Runner(settings).run(settings);
            }
        } catch (Exception failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private void run(Properties settings) throws Exception {
        System.gc(); // so that this run does not pay for the last one's garbage
        long began = cpuTime();
        var engine = DebeziumEngine
            .create(KeyValueHeaderChangeEventFormat.of(JsonByteArray.class, JsonByteArray.class, JsonByteArray.class),
                "io.debezium.embedded.async.ConvertingAsyncEngineBuilderFactory")
            .using(settings)
            .using((success, message, error) -> {
                if (!success) {
                    finished.completeExceptionally(new IllegalStateException(message, error));
                }
            })
            .notifying(this)
            .build();
        var thread = new Thread(engine);
        thread.start();
        long ended = finished.get(5, TimeUnit.MINUTES);
        engine.close();
        thread.join();
        if (file != null) {
            Files.write(Path.of(file), lines);
        }
        System.out.println((ended - began) + " " + keyHashes);
    }

    @Override
    public void handleBatch(List<ChangeEvent<byte[], byte[]>> records, DebeziumEngine.RecordCommitter<ChangeEvent<byte[], byte[]>> committer)
            throws InterruptedException {
        ChangeEvent<byte[], byte[]> last = null;
        for (var record : records) {
            if (left == 0) {
                break;
            }
            last = record;
            if (!record.destination().startsWith(topic)) {
                continue;
            }
            left--;
            keyHashes += Arrays.hashCode(record.key());
            if (file != null) {
                lines.add("{\"topic\":\"" + record.destination() + "\",\"key\":" + json(record.key()) + ",\"value\":" + json(record.value()) + "}");
            }
        }
        if (last != null) {
            committer.markProcessed(last); // one offset a batch is the least work
            committer.markBatchFinished();
        }
        if (left == 0) {
            finished.complete(cpuTime());
        }
    }

    private static String json(byte[] text) {
        return text == null ? "null" : new String(text, StandardCharsets.UTF_8);
    }

    private static long cpuTime() {
        return ((com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean()).getProcessCpuTime();
    }
}
