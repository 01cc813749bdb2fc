import com.fasterxml.jackson.databind.ObjectMapper;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.time.format.DateTimeFormatter;
import java.time.*;
import java.util.*;
import org.apache.iceberg.*;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.data.parquet.GenericParquetWriter;
import org.apache.iceberg.io.*;
import org.apache.iceberg.parquet.Parquet;
import org.apache.iceberg.rest.RESTCatalog;
import org.apache.iceberg.util.ByteBuffers;

/** Prints a line of JSON for each row of some tables, or compacts them: IcebergTool read|compact PROPERTIES TABLE... */
public class IcebergTool {
  static final ObjectMapper JSON = new ObjectMapper();

  @SuppressWarnings("unchecked")
  public static void main(String[] args) throws Exception {
    try (RESTCatalog catalog = new RESTCatalog()) {
      catalog.initialize("tests", JSON.readValue(args[1], Map.class));
      for (String name : Arrays.copyOfRange(args, 2, args.length)) {
        Table table = catalog.loadTable(TableIdentifier.parse(name));
        if (args[0].equals("compact")) {
          compact(table);
        } else {
          print(name, table);
        }
      }
    }
    System.exit(0);
  }

  static void print(String name, Table table) throws Exception {
    try (CloseableIterable<Record> records = IcebergGenerics.read(table).build()) {
      for (Record record : records) {
        Map<String, Object> row = new LinkedHashMap<>();
        table.schema().columns().forEach(column -> row.put(column.name(), plain(record.getField(column.name()))));
        System.out.writeBytes(JSON.writeValueAsBytes(Map.of("table", name, "row", row)));
        System.out.println();
      }
    }
  }

  static Object plain(Object value) {
    if (value instanceof ByteBuffer bytes) return ByteBuffers.toByteArray(bytes);
    if (value instanceof BigDecimal number) return number.toPlainString();
    if (value instanceof LocalTime time) return DateTimeFormatter.ISO_LOCAL_TIME.format(time);
    if (value instanceof LocalDateTime time) return DateTimeFormatter.ISO_LOCAL_DATE_TIME.format(time);
    if (value instanceof OffsetDateTime time) return DateTimeFormatter.ISO_OFFSET_DATE_TIME.format(time);
    return value instanceof LocalDate ? value.toString() : value;
  }

  /** Writes all rows into one file in another order, and then expires every earlier snapshot with its files. */
  static void compact(Table table) throws Exception {
    long start = table.currentSnapshot().snapshotId();
    List<Record> rows = new ArrayList<>();
    try (CloseableIterable<Record> records = IcebergGenerics.read(table).useSnapshot(start).build()) {
      records.forEach(rows::add);
    }
    Collections.reverse(rows);
    OutputFile file = table.io().newOutputFile(table.location() + "/data/" + UUID.randomUUID() + ".parquet");
    DataWriter<Record> writer = Parquet.writeData(file).forTable(table).createWriterFunc(GenericParquetWriter::create).build();
    try (writer) {
      rows.forEach(writer::write);
    }
    RewriteFiles rewrite = table.newRewrite().validateFromSnapshot(start).addFile(writer.toDataFile());
    try (CloseableIterable<FileScanTask> tasks = table.newScan().useSnapshot(start).planFiles()) {
      tasks.forEach(task -> rewrite.deleteFile(task.file()));
    }
    rewrite.commit();
    table.expireSnapshots().expireOlderThan(System.currentTimeMillis()).commit();
  }
}
