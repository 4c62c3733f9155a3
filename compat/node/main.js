// Writes, queries and pages entities with Google's Node client.
import assert from "node:assert/strict";
import { Datastore, PropertyFilter } from "@google-cloud/datastore";

assert(process.env.DATASTORE_EMULATOR_HOST);
const store = new Datastore({ projectId: "node" });
const staff = Array.from({ length: 1500 }, (_, age) => ({ key: store.key("Employee"), data: { age } }));
await store.save(staff);

const transaction = store.transaction();
await transaction.run();
const [employee] = await transaction.get(staff[0].key);
transaction.save({ key: staff[0].key, data: { age: employee.age + 5000 } });
await transaction.commit();

const query = () => store.createQuery("Employee").filter(new PropertyFilter("age", ">", 10)).order("age");
const [first, { endCursor }] = await query().limit(1200).run();
const [rest, { moreResults }] = await query().start(endCursor).run();
assert.deepEqual([first.length, rest[0].age, rest.at(-1).age], [1200, 1211, 5000]);
assert.equal(moreResults, Datastore.NO_MORE_RESULTS);
await store.delete(staff.map(({ key }) => key));
console.log("Node Datastore client: ok");
