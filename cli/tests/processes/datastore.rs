//! Datastore's rules, through its JSON API and `tabella query`.

use serde_json::{Value, json};

use crate::support::{Server, http, tabella, wait_until};

pub fn call(server: &Server, method: &str, request: Value) -> Value {
    let path = format!("POST /v1/projects/local:{method}");
    serde_json::from_str(
        &http(&server.address, &path, &["Content-Type: application/json"], &request.to_string())
            .unwrap()
            .1,
    )
    .unwrap()
}

pub fn key(name: &str) -> Value {
    json!({"path": [{"kind": "K", "name": name}]})
}

fn int(number: i64) -> Value {
    json!({"integerValue": number.to_string()})
}

pub fn commit(server: &Server, mutation: Value) -> Value {
    let reply =
        call(server, "commit", json!({"mode": "NON_TRANSACTIONAL", "mutations": [mutation]}));
    reply.get("mutationResults").map_or(reply.clone(), |results| results[0].clone())
}

pub fn upsert(server: &Server, name: &str, properties: Value) -> Value {
    commit(server, json!({"upsert": {"key": key(name), "properties": properties}}))
}

fn properties(server: &Server, name: &str) -> Value {
    call(server, "lookup", json!({"keys": [key(name)]}))["found"][0]["entity"]["properties"].clone()
}

pub fn gql(server: &Server, flags: &[&str]) -> crate::support::Output {
    crate::support::run(server.command().arg("query").args(flags), b"")
}

#[track_caller]
fn refused(reply: Value, status: &str, cause: &str) {
    assert!(
        reply["error"]["status"] == status
            && reply["error"]["message"].as_str().unwrap().contains(cause),
        "{reply}"
    );
}

#[test]
fn every_kind_of_value_comes_back() {
    let server = Server::start(&["--ephemeral"]);
    let values = json!({
        "null": {"nullValue": null}, "no": {"booleanValue": false}, "zero": int(0), "nan": {"doubleValue": "NaN"},
        "time": {"timestampValue": "2001-02-03T04:05:06.000007Z"}, "text": {"stringValue": "", "meaning": 15, "excludeFromIndexes": true},
        "blob": {"blobValue": "/wA="}, "place": {"geoPointValue": {"latitude": 1.5, "longitude": -2.5}},
        "list": {"arrayValue": {"values": [{"entityValue": {"properties": {"a": int(1)}}}]}},
    });
    upsert(&server, "a", values.clone());
    assert_eq!(properties(&server, "a"), values);
    assert_eq!(gql(&server, &["SELECT COUNT(*) AS n FROM K WHERE list.a = 1"]).ok(), "n\n1\n");
    assert!(
        gql(&server, &["SELECT time FROM K", "--format=jsonl"])
            .ok()
            .contains("2001-02-03T04:05:06.000007Z")
    );
    assert_eq!(gql(&server, &["SELECT * FROM K WHERE text = ''"]).ok(), "");
    assert_eq!(gql(&server, &["SELECT * FROM K", "--database=other"]).ok(), "");
    assert!(gql(&server, &["SELECT * FROM __property__"]).ok().contains(r#"'place')   ["POINT"]"#));
    assert!(
        gql(&server, &["SELECT * FROM __namespace__"]).ok().contains("KEY('__namespace__', 1)")
    );
    assert_eq!(http(&server.address, "POST /reset", &[], "").unwrap().0, 200);
    assert_eq!(properties(&server, "a"), Value::Null);
}

#[test]
fn masks_transforms_and_versions() {
    let server = Server::start(&["--ephemeral"]);
    let first =
        upsert(&server, "a", json!({"n": int(i64::MAX - 1), "gone": int(1), "kept": int(1)}));
    assert_eq!(upsert(&server, "a", properties(&server, "a")), first);
    let list = |values| json!({"values": values});
    let changed = commit(
        &server,
        json!({
            "update": {"key": key("a"), "properties": {"e": {"entityValue": {"properties": {"x": int(1), "y": int(2)}}}}},
            "baseVersion": first["version"],
            "propertyMask": {"paths": ["gone", "e.x"]},
            "propertyTransforms": [
                {"property": "n", "increment": int(5)},
                {"property": "kept", "maximum": {"doubleValue": 1.0}},
                {"property": "l", "appendMissingElements": list(json!([int(3), {"doubleValue": 3.0}, int(4)]))},
                {"property": "l", "removeAllFromArray": list(json!([{"doubleValue": 4.0}]))},
            ],
        }),
    );
    assert_eq!(
        changed["transformResults"],
        json!([int(i64::MAX), int(1), {"nullValue": null}, {"nullValue": null}])
    );
    assert!(
        changed["createTime"] == first["createTime"]
            && changed["version"].as_str() > first["version"].as_str()
    );
    let now = json!({"n": int(i64::MAX), "kept": int(1), "e": {"entityValue": {"properties": {"x": int(1)}}}, "l": {"arrayValue": list(json!([int(3)]))}});
    assert_eq!(
        commit(&server, json!({"delete": key("a"), "baseVersion": first["version"]}))["conflictDetected"],
        true
    );
    assert_eq!(properties(&server, "a"), now);
    let then = call(
        &server,
        "lookup",
        json!({"keys": [key("a")], "readOptions": {"readTime": first["updateTime"]}}),
    );
    assert_eq!(then["found"][0]["version"], first["version"]);

    let transaction = call(&server, "beginTransaction", json!({}))["transaction"].clone();
    let request = json!({"transaction": transaction, "mutations": [{"insert": {"key": {"path": [{"kind": "Once"}]}}}]});
    assert_eq!(call(&server, "commit", request.clone()), call(&server, "commit", request));
    assert_eq!(gql(&server, &["SELECT COUNT(*) FROM Once"]).ok(), "property_1\n1\n");
}

#[test]
fn bad_requests_name_their_cause() {
    let server = Server::start(&["--ephemeral"]);
    let invalid = |reply, cause| refused(reply, "INVALID_ARGUMENT", cause);
    upsert(&server, "a", json!({"n": int(1)}));
    refused(
        commit(&server, json!({"insert": {"key": key("a")}})),
        "ALREADY_EXISTS",
        "KEY('K', 'a')",
    );
    refused(commit(&server, json!({"update": {"key": key("b")}})), "NOT_FOUND", "KEY('K', 'b')");
    invalid(upsert(&server, "b", json!({"long": {"stringValue": "x".repeat(1_501)}})), "long");
    invalid(upsert(&server, "b", json!({"__mine__": int(1)})), "reserved");
    invalid(upsert(&server, "b", json!({"n": {"vectorValue": 1}})), "vectorValue");
    invalid(
        upsert(
            &server,
            "b",
            (0..21)
                .fold(json!({}), |inner, _| json!({"e": {"entityValue": {"properties": inner}}})),
        ),
        "nested",
    );
    invalid(
        call(&server, "lookup", json!({"readOptions": {"readTime": "2999-01-01T00:00:00Z"}})),
        "future",
    );
    invalid(call(&server, "rollback", json!({"transaction": "AAAA"})), "expired");
    let query = |kind, cursor| {
        call(
            &server,
            "runQuery",
            json!({"query": {"kind": [{"name": kind}], "startCursor": cursor}}),
        )
    };
    invalid(query("Other", query("K", json!(""))["batch"]["endCursor"].clone()), "another query");
    invalid(query("K", json!("AAAAAAAA")), "damaged");
    gql(&server, &["SELECT * FROM K WHERE"]).fails(1, "column 22");
}

#[test]
fn what_could_not_be_read_back_or_held_is_refused() {
    let server = Server::start(&["--ephemeral"]);
    let invalid = |reply, cause| refused(reply, "INVALID_ARGUMENT", cause);
    let array = |values: Vec<Value>| json!({"arrayValue": {"values": values}});
    let entity = |name: &str, value: Value| json!({"entityValue": {"properties": {name: value}}});
    let append = |levels| {
        let leaf = json!({"keyValue": key("k")});
        let element = (0..levels).fold(leaf, |inner, _| entity("p", array(vec![inner])));
        let transform = json!({"property": "a.b", "appendMissingElements": {"values": [element]}});
        commit(&server, json!({"upsert": {"key": key("a")}, "propertyTransforms": [transform]}))
    };
    assert!(append(17)["version"].is_string());
    assert!(gql(&server, &["SELECT * FROM K"]).ok().contains("KEY('K', 'a')"));
    invalid(append(18), "nested");

    let long = "n".repeat(1_500);
    let dotted = (0..19).fold(array(vec![int(1); 8_000]), |inner, _| entity(&long, inner));
    invalid(upsert(&server, "b", json!({"p": dotted})), "Too many indexed properties");
    let foreign =
        json!({"partitionId": {"projectId": "p".repeat(3 << 20)}, "path": key("k")["path"]});
    invalid(upsert(&server, "b", json!({"p": {"keyValue": foreign}})), "as protobuf");
    let new = json!({"insert": {"key": {"path": [{"kind": long, "name": long}, {"kind": long}]}}});
    let request = json!({"mode": "NON_TRANSACTIONAL", "mutations": vec![new; 1_000]});
    invalid(call(&server, "commit", request), "its reply");
    let query = json!({
        "queryString": format!("SELECT * FROM K WHERE a IN ARRAY({})", ["@1"; 20].join(",")),
        "positionalBindings": [{"value": {"stringValue": "x".repeat(100_000)}}],
    });
    invalid(call(&server, "runQuery", json!({"gqlQuery": query})), "bindings");
    invalid(call(&server, "lookup", json!({"projectId": "other"})), "different projects");
}

#[test]
fn projections_and_sums_keep_to_the_filter() {
    let server = Server::start(&["--ephemeral"]);
    upsert(&server, "x", json!({"a": {"arrayValue": {"values": [int(1), int(5)]}}, "b": int(1)}));
    let sum = "SELECT SUM(a) AS s FROM K WHERE a";
    assert_eq!(gql(&server, &[&format!("{sum} = 1")]).ok(), "s\n1\n");
    assert_eq!(gql(&server, &[&format!("{sum} IN ARRAY(5, 2)")]).ok(), "s\n5\n");
    let distinct = "SELECT DISTINCT ON (b) * FROM K WHERE b = 1 ORDER BY b, a";
    assert!(gql(&server, &[distinct]).ok().contains("KEY('K', 'x')"));
    gql(&server, &["SELECT __key__, __key__ FROM K"]).fails(1, "twice");
}

#[test]
fn an_index_that_cannot_be_built_spares_the_others() {
    let mut server = Server::start(&[]);
    let many = json!({"arrayValue": {"values": Vec::from_iter((0..200).map(int))}});
    upsert(&server, "a", json!({"x": many, "y": many, "z": int(1)}));
    let index = |second| format!("- kind: K\n  properties: [name: x, name: {second}]\n");
    let indexes = ["p", "q", "y", "z"].map(index).concat();
    std::fs::write(server.folder.path().join("index.yaml"), format!("indexes:\n{indexes}"))
        .unwrap();
    server = server.restart_with(&["--require-indexes", "--indexes=index.yaml"]);
    wait_until("all are done", || {
        (server.process.log().matches("finished with an index").count() == 4).then_some(())
    });
    assert_eq!(server.process.log().matches("cannot build").count(), 1);
    assert!(gql(&server, &["SELECT * FROM K WHERE x = 1 ORDER BY z"]).ok().contains("'a'"));
}

#[test]
fn composite_indexes_are_demanded_built_and_limited() {
    let mut server = Server::start(&["--require-indexes"]);
    upsert(&server, "a", json!({"x": int(1), "y": int(2)}));
    let query = "SELECT * FROM K WHERE x = 1 ORDER BY y DESC";
    let refusal = gql(&server, &[query]).err;
    let entry = refusal.split_once("no matching index found. recommended index is:\n").unwrap().1;
    std::fs::write(server.folder.path().join("index.yaml"), format!("indexes:\n{entry}")).unwrap();
    server = server.restart_with(&["--require-indexes", "--indexes=index.yaml"]);
    wait_until("the index serves", || {
        gql(&server, &[query]).out.contains("KEY('K', 'a')").then_some(())
    });
    server = server.restart_with(&[]);
    assert_eq!(
        gql(&server, &[query, "--explain"]).ok(),
        "range scan of a composite index (x ASC, y DESC, __name__ ASC)\n"
    );
    let many = json!({"arrayValue": {"values": Vec::from_iter((0..200).map(int))}});
    refused(
        upsert(&server, "b", json!({"x": many, "y": many})),
        "INVALID_ARGUMENT",
        "Too many indexed properties",
    );

    for _ in 0..2 {
        gql(&server, &["SELECT * FROM K WHERE y = 2 ORDER BY x"]).ok();
    }
    assert_eq!(server.process.log().matches("- kind: K").count(), 1);
}

#[test]
fn the_emulators_flags_and_lines() {
    for (service, line) in [("datastore", "Dev App Server is now running"), ("bigtable", "running")]
    {
        let mut command = tabella();
        command.args([
            "emulator",
            service,
            "--host-port=localhost:0",
            "--project=p",
            "--no-store-on-disk",
            "--consistency=0.9",
            "--quiet",
        ]);
        command.env("TABELLA_DATA", "unused");
        let mut server = Server::start_in(tempfile::tempdir().unwrap(), command);
        let log = wait_until("it is ready", || {
            Some(server.process.log()).filter(|log| log.contains(line))
        });
        assert!(log.contains(&format!(
            "export {}_EMULATOR_HOST={}",
            service.to_uppercase(),
            server.address
        )));
        assert_eq!(http(&server.address, "GET /", &[], "").unwrap().0, 200);
        assert_eq!(http(&server.address, "POST /shutdown", &[], "").unwrap().0, 200);
        assert!(server.process.wait().success());
    }
}

#[test]
#[ignore = "needs etcd and MinIO"]
fn any_node_takes_any_transaction() {
    let cluster = crate::cluster::Cluster::start();
    let [first, second, third] = &cluster.nodes[..] else { unreachable!() };
    let transaction = call(first, "beginTransaction", json!({}))["transaction"].clone();
    assert!(
        call(
            second,
            "lookup",
            json!({"keys": [key("a")], "readOptions": {"transaction": transaction}})
        )["missing"]
            .is_array()
    );
    call(
        third,
        "commit",
        json!({"transaction": transaction, "mutations": [{"insert": {"key": key("a"), "properties": {"n": int(1)}}}]}),
    );
    assert_eq!(properties(second, "a"), json!({"n": int(1)}));
}
