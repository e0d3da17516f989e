import com.datastax.oss.driver.api.core.CqlSession;
import com.datastax.oss.driver.api.core.cql.BatchStatement;
import com.datastax.oss.driver.api.core.cql.BatchType;
import com.datastax.oss.driver.api.core.cql.PreparedStatement;
import com.datastax.oss.driver.api.core.cql.ResultSet;
import com.datastax.oss.driver.api.core.cql.Row;
import com.datastax.oss.driver.api.core.metadata.Node;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.LockSupport;

/** The Java driver behind the protocol of ../README.md. */
public final class Client {
  private static final ObjectMapper JSON = new ObjectMapper();

  private Client() {}

  public static void main(String[] args) throws IOException {
    String stem = System.getenv("CQL_TLS");
    if (stem != null) {
      Map.of(
              "class", "DefaultSslEngineFactory",
              "hostname-validation", "true",
              "keystore-path", stem + ".p12",
              "truststore-path", Path.of(stem).resolveSibling("ca.p12").toString(),
              "keystore-password", "not-secret",
              "truststore-password", "not-secret")
          .forEach((key, value) -> System.setProperty("datastax-java-driver.advanced.ssl-engine-factory." + key, value));
    }
    for (String setting : System.getenv().getOrDefault("CQL_SETTINGS", "").split(" ")) {
      String[] parts = setting.split("=");
      if (parts.length == 2) {
        System.setProperty("datastax-java-driver." + parts[0], parts[1]);
      }
    }
    try (CqlSession session =
        CqlSession.builder()
            .addContactPoint(new InetSocketAddress(args[0], Integer.parseInt(args[1])))
            .withAuthCredentials(args[2], args[3])
            .withLocalDatacenter(args[4])
            .withApplicationName(System.getenv("CQL_APPLICATION"))
            .build()) {
      System.out.println("{}");
      var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        Map<String, ?> answer;
        try {
          answer = run(session, JSON.readTree(line));
        } catch (RuntimeException error) {
          answer = Map.of("error", error.getClass().getSimpleName(), "message", String.valueOf(error.getMessage()));
        }
        System.out.println(JSON.writeValueAsString(answer));
      }
    }
  }

  private static Map<String, ?> run(CqlSession session, JsonNode command) {
    String cql = command.path("cql").asText();
    switch (command.get("op").asText()) {
      case "query":
        return readPages(session.execute(cql));
      case "execute":
        var bound = session.prepare(cql).bind(texts(command.get("values")));
        return readPages(session.execute(bound.setPageSize(command.get("page_size").asInt())));
      case "batch":
        PreparedStatement prepared = session.prepare(cql);
        var batch = BatchStatement.builder(BatchType.LOGGED);
        command.get("rows").forEach(row -> batch.addStatement(prepared.bind(texts(row))));
        session.execute(batch.build());
        return Map.of();
      case "burst":
        return burst(session, cql, command.get("count").asInt(), command.get("in_flight").asInt());
      case "paced":
        return paced(session, cql, command.get("count").asInt(), command.get("per_second").asInt());
      case "route":
        var routed = session.prepare(cql).bind(texts(command.get("values")));
        var tokens = session.getMetadata().getTokenMap().orElseThrow();
        var replicas = tokens.getReplicas(routed.getRoutingKeyspace(), routed.getRoutingKey());
        return Map.of("replica", replicas.contains(session.execute(routed).getExecutionInfo().getCoordinator()));
      case "nodes":
        return Map.of("values", session.getMetadata().getNodes().values().stream().map(Client::endpoint).toArray());
      case "columns":
        var keyspace = session.getMetadata().getKeyspace(command.get("keyspace").asText()).orElseThrow();
        var columns = keyspace.getTable(command.get("table").asText()).orElseThrow().getColumns();
        return Map.of("values", columns.keySet().stream().map(name -> name.asInternal()).toArray());
      default:
        throw new IllegalArgumentException("unknown op " + command.get("op"));
    }
  }

  private static Map<String, ?> burst(CqlSession session, String cql, int count, int inFlight) {
    PreparedStatement prepared = session.prepare(cql);
    var seats = new Semaphore(inFlight);
    Map<String, Integer> outcomes = new ConcurrentHashMap<>();
    for (int number = 0; number < count; number++) {
      seats.acquireUninterruptibly();
      session
          .executeAsync(prepared.bind(String.valueOf(number)))
          .whenComplete(
              (result, error) -> {
                outcomes.merge(error == null ? "ok" : error.getClass().getSimpleName(), 1, Integer::sum);
                seats.release();
              });
    }
    seats.acquireUninterruptibly(inFlight);
    return Map.of("outcomes", outcomes);
  }

  private static Map<String, ?> paced(CqlSession session, String cql, int count, int perSecond) {
    PreparedStatement prepared = session.prepare(cql);
    var ended = new Semaphore(0);
    var millis = new long[count];
    var failures = new String[count];
    long start = System.nanoTime();
    for (int next = 0; next < count; next++) {
      int number = next;
      LockSupport.parkNanos(start + number * 1_000_000_000L / perSecond - System.nanoTime());
      session
          .executeAsync(prepared.bind(String.valueOf(number)))
          .whenComplete(
              (result, error) -> {
                millis[number] = (System.nanoTime() - start) / 1_000_000;
                failures[number] = error == null ? "" : error.toString();
                ended.release();
              });
    }
    ended.acquireUninterruptibly(count);
    return Map.of("millis", millis, "failures", failures);
  }

  private static Map<String, ?> readPages(ResultSet result) {
    List<String> values = new ArrayList<>();
    for (Row row : result) {
      Object first = row.getObject(0);
      values.add(first instanceof InetAddress ? ((InetAddress) first).getHostAddress() : String.valueOf(first));
    }
    return Map.of("values", values, "pages", result.getExecutionInfos().size());
  }

  private static Object[] texts(JsonNode array) {
    return JSON.convertValue(array, Object[].class);
  }

  private static String endpoint(Node node) {
    var address = (InetSocketAddress) node.getEndPoint().resolve();
    return address.getAddress().getHostAddress() + ":" + address.getPort();
  }
}
