//! `tabella import`, with files as people save them.

use crate::support::Server;

/// The cells of a table, without their timestamps.
fn cells(server: &Server, table: &str) -> Vec<String> {
    let csv = server.run(&format!("scan {table} --format csv")).ok();
    let cell = |it: csv::StringRecord| format!("{} {}:{}={}", &it[0], &it[1], &it[2], &it[4]);
    csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap).map(cell).collect()
}

#[test]
fn every_way_of_saving_gives_the_same_rows() {
    let server = Server::start(&["--ephemeral"]);
    let plain = "id,名前\nb,\"two\nlines\"\nä,\"say \"\"hi\"\"\"\n";
    let variants = [
        plain.into(),
        format!("\u{feff}{plain}"),
        plain.replace("\nb", "\r\nb").replace("\"\n", "\"\r\n"),
        plain.replace("\nb", "\n\n,\nb"),
        plain.replace(',', ";"),
        plain.replace(',', "\t"),
        plain.trim_end().into(),
    ];
    for (number, file) in variants.iter().enumerate() {
        assert_eq!(
            server.feed(&format!("import t{number} -"), file).ok(),
            format!("imported 2 rows into t{number}\n")
        );
        assert_eq!(
            cells(&server, &format!("t{number}")),
            ["b cf:名前=two\nlines", "ä cf:名前=say \"hi\""]
        );
    }
    server.feed("import cbt -", ",f,,g\n,a,b,c\nr,1,,3\n").ok();
    assert_eq!(cells(&server, "cbt"), ["r f:a=1", "r g:c=3"]);
}

#[test]
fn the_last_record_of_a_key_wins_with_a_warning() {
    let server = Server::start(&["--ephemeral"]);
    let output = server.feed("import t - --key k --family f", "v,k\n1,a\n2,a\n");
    output.fails(0, "line 3 repeats the key \"a\"");
    assert_eq!(cells(&server, "t"), ["a f:v=2"]);
}

#[test]
fn a_bad_file_is_explained() {
    let server = Server::start(&["--ephemeral"]);
    let cases: [(&[u8], &str); 10] = [
        (b"k,v\na,1\nb,2,3\n", "line 3 has 3 fields"),
        (b"k,v\na,1\n,2\n", "1 row written"),
        (b"k,v\na,\"1\nb,2\n", "line 2 has a quote that is never closed"),
        (b"Report\nk,v\na,1\n", "title above the header"),
        (b"Report\nof May\nk,v\na,1\n", "title above the header"),
        (b"[\n  {\"key\": \"a\"}\n]\n", "JSON array"),
        (b"k,v,v\na,1,2\n", "\"v\" is repeated"),
        (b"k,v\na,\xe9\n", "line 2 is not UTF-8"),
        (b"\xff\xfek\0,\0v\0", "UTF-8"),
        (b"{\"key\": \"a\", \"cells\": []}\n{\"key\": 1}\n", "line 2"),
    ];
    for (file, cause) in cases {
        server.feed("import t -", file).fails(1, cause);
    }
    server.run("import t missing.csv").fails(1, "missing.csv");
}

#[test]
fn jsonl_carries_every_byte_and_timestamp() {
    let server = Server::start(&["--ephemeral"]);
    let rows = concat!(
        r#"{"key":"a","cells":[{"family":"z","qualifier":"q","timestamp":5000,"value":"x"}]}"#,
        "\n",
        r#"{"key":{"base64":"/wA="},"cells":[{"family":"z","qualifier":"","timestamp":2000,"value":"\u0000é\n"},"#,
        r#"{"family":"z","qualifier":"","timestamp":0,"value":{"base64":"gA=="}}]}"#,
        "\n",
    );
    server.feed("import t -", rows).ok();
    assert_eq!(server.run("scan t --format jsonl").ok(), rows);
}
