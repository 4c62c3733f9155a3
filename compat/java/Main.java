import com.google.cloud.NoCredentials;
import com.google.cloud.Timestamp;
import com.google.cloud.datastore.*;

/** Writes and queries entities with Google's Java client, which sends protobuf over HTTP. */
public class Main {
  static void check(boolean holds) {
    if (!holds) throw new AssertionError();
  }

  public static void main(String[] arguments) {
    Datastore store = DatastoreOptions.newBuilder().setProjectId("java").setCredentials(NoCredentials.getInstance())
        .setHost("http://" + System.getenv("DATASTORE_EMULATOR_HOST")).build().getService();
    Key key = store.newKeyFactory().setKind("Employee").newKey("first");
    Timestamp hired = Timestamp.ofTimeMicroseconds(1_234_567);
    Entity employee = store.put(Entity.newBuilder(key).set("age", 30).set("hired", hired).build());
    store.runInTransaction(it -> it.put(Entity.newBuilder(it.get(key)).set("age", 31).build()));

    String gql = "SELECT hired FROM Employee WHERE age > @age";
    QueryResults<ProjectionEntity> results =
        store.run(Query.newGqlQueryBuilder(Query.ResultType.PROJECTION_ENTITY, gql).setBinding("age", 30).build());
    check(results.next().getTimestamp("hired").equals(hired) && !results.hasNext());
    try {
      store.add(employee);
      check(false);
    } catch (DatastoreException refusal) {
      check(refusal.getReason().equals("ALREADY_EXISTS"));
    }
    store.delete(key);
    System.out.println("Java Datastore client: ok");
  }
}
