use fastrand::Rng;

use super::cut::Cutter;
use super::*;

/// The text form again, which shows any node that is out of place.
struct Text;

impl Reduction for Text {
    type Summary = String;
    type Function = (String, String);

    fn empty(&self) -> String {
        String::new()
    }

    fn node(&self, value: &[u8]) -> (String, String) {
        (format!("{} ", value.escape_ascii()), "-1 ".into())
    }

    fn between(&self, before: String, after: String) -> (String, String) {
        (before, after)
    }

    fn compose(&self, outer: (String, String), inner: (String, String)) -> (String, String) {
        (outer.0 + &inner.0, inner.1 + &outer.1)
    }

    fn apply(&self, (before, after): (String, String), text: String) -> String {
        before + &text + &after
    }
}

fn cut(text: &str, m: u64, form: Form) -> (Cut, Vec<u8>) {
    let (mut cutter, mut row) =
        (Cutter::new(Tree::from_text(text.as_bytes()).unwrap(), m, form), Vec::new());
    while cutter.next(&mut row).unwrap() {}
    (cutter.cut, row)
}

fn reduce<R: Reduction>(reduction: R, row: &[u8]) -> R::Summary {
    let mut reducer = Reducer::new(&reduction);
    reducer.add(reduction::map(&reduction, row).unwrap()).unwrap();
    reducer.finish().unwrap()
}

fn generated(nodes: u64, seed: u64, shape: Shape) -> String {
    let mut text = Vec::new();
    generate(nodes, seed, shape, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn random_trees_keep_the_bounds_and_reduce_as_a_traversal_does() {
    for seed in 0..1_500 {
        let mut random = Rng::with_seed(seed);
        let (nodes, closing, m) = (random.u64(1..120), random.f64() * 0.7, random.u64(1..25));
        let (mut text, mut depth, mut height, mut values) = (String::new(), 0, 0, Vec::new());
        for _ in 0..nodes {
            while depth > 1 && random.f64() < closing {
                (text, depth) = (text + "-1 ", depth - 1);
            }
            values.push(random.choice(["x", "-7", "3"]).unwrap());
            (text, depth, height) =
                (text + values[values.len() - 1] + " ", depth + 1, height.max(depth + 1));
        }
        text += &"-1 ".repeat(depth);
        for form in [Form::Rose, Form::Binary] {
            let (cut, row) = cut(&text, m, form);
            let mut critical = 0;
            let count = |nodes: &[fragment::Node<'_>]| {
                let here = nodes.iter().filter(|node| node.is_critical).count() as u64;
                assert!(here <= 1 && nodes.len() as u64 <= cut.largest && cut.largest <= m);
                critical += here;
                Ok(())
            };
            fragment::for_each(&row, count).unwrap();
            assert!(
                nodes < m
                    || ((critical + 1) * m <= 2 * nodes
                        && (form == Form::Rose || (cut.fragments + 1) * m <= 4 * nodes))
            );
            assert_eq!(reduce(Text, &row), text);
            assert_eq!([reduce(Height, &row), reduce(Size, &row)], [height as u64, nodes]);
            assert_eq!(
                reduce(Sum, &row),
                values.iter().filter_map(|it| it.parse::<i128>().ok()).sum()
            );
            assert_eq!(
                reduce(Count(b"x".into()), &row),
                values.iter().filter(|it| **it == "x").count() as u64
            );
        }
    }
}

#[test]
fn depth_and_width_are_no_obstacle() {
    for (shape, height) in [(Shape::Chain, 200_000), (Shape::Star, 2)] {
        for (form, m) in [(Form::Rose, 1), (Form::Binary, 1), (Form::Binary, 1_000_000)] {
            assert_eq!(reduce(Height, &cut(&generated(200_000, 1, shape), m, form).1), height);
        }
    }
    assert_eq!(cut(&generated(12_345, 1, Shape::Random), 10, Form::Rose).0.nodes, 12_345);
}

#[test]
fn a_malformed_tree_is_refused_with_its_position() {
    let error = |tree: crate::Result<Tree>| tree.err().unwrap().to_string();
    for (text, place) in
        [("a -1\n -1", "line 2"), ("a -1 b -1", "column 6"), ("a b -1", "\"a\""), (" ", "no tree")]
    {
        assert!(error(Tree::from_text(text.as_bytes())).contains(place), "{text}");
    }
    for xml in [
        "<a>\n</b>",
        "<a/>\n<b/>",
        "<a>\n<b>",
        "<a>\n<b c></b></a>",
        "<a/>\ntext",
        "<a>\n< /></a>",
        "<a/>\n&x;",
        "<a/>\n<![CDATA[x]]>",
        "\n<a x='<'/>",
    ] {
        assert!(error(Tree::from_xml(xml.as_bytes())).contains("line 2"), "{xml}");
    }
    let xml = "\u{feff}<!DOCTYPE a [<!ENTITY e SYSTEM 'file:///missing'>]>\r\n<a>&e;<!-- <no/> --><ü/></a>";
    assert_eq!(Tree::from_xml(xml.as_bytes()).unwrap().value(1), "ü".as_bytes());
}

#[test]
fn no_input_panics() {
    let (mut random, pieces) = (
        Rng::with_seed(1),
        ["a", " ", "-1", "\n", "<a>", "</a>", "<", ">", "/", "&", "<!", "\u{feff}", "é"],
    );
    let is_read = |_: &u32| {
        let text = String::from_iter((0..random.u8(..8)).map(|_| random.choice(pieces).unwrap()));
        let read = Tree::from_text(text.as_bytes()).or_else(|_| Tree::from_xml(text.as_bytes()));
        let _ = reduction::map(&Height, text.as_bytes());
        read.is_ok()
    };
    assert!((0..100_000).filter(is_read).count() > 100);
}
