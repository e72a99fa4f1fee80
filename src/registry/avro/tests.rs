use std::collections::BTreeMap;

use serde::Deserialize;

use super::*;
use crate::registry::Schema;
use crate::registry::format::Data;

fn bundle(schema: &str) -> Bundle {
    let (schema, imports) = (Schema::avro(schema.replace('\'', "\"")), Vec::new());
    Bundle { schema, imports }
}

fn types(schema: &str) -> Types {
    parse(&bundle(schema)).unwrap()
}

fn record(fields: &str) -> Types {
    types(&format!(
        "{{'type':'record','name':'R','fields':[{fields}]}}"
    ))
}

fn packed(types: &Types, json: &str) -> Result<Vec<u8>, String> {
    let mut datum = Vec::new();
    let value = serde_json::from_str(&json.replace('\'', "\"")).unwrap();
    let packed = pack::pack(types, &value, Origin::Json, &mut datum);
    packed.map(|()| datum).map_err(|why| why.to_string())
}

fn resolved(written: Types, read: &Types, json: &str) -> Result<String, String> {
    let datum = packed(&written, json).unwrap();
    let datum = Plan::new(written, read)
        .apply(&datum)
        .map_err(|why| why.to_string())?;
    Ok(to_json::convert(read, &datum).unwrap().replace('"', "'"))
}

#[test]
fn fields_are_matched_by_name_or_alias_and_the_rest_take_their_defaults() {
    let written = record(
        "{'name':'gone','type':{'type':'map','values':'string'}},{'name':'old','type':'int'},{'name':'n','type':['int','null']}",
    );
    let read = record(
        "{'name':'n','type':['null','double']},{'name':'new','aliases':['old'],'type':'long','default':9},\
         {'name':'b','type':'bytes','default':'\u{ff}'},{'name':'u','type':['string','null'],'default':'x'}",
    );
    let json = resolved(written, &read, "{'gone':{'a':'b'},'old':5,'n':2}");
    assert_eq!(json.unwrap(), "{'n':2.0,'new':5,'b':'\u{ff}','u':'x'}");
}

#[test]
fn a_unions_records_are_told_apart_by_name_and_not_by_shape() {
    let [a, b] = ["A", "B"].map(|name| {
        format!("{{'type':'record','name':'{name}','fields':[{{'name':'n','type':'int'}}]}}")
    });
    let json = resolved(
        types(&format!("[{a},{b}]")),
        &types(&format!("['null',{b},{a}]")),
        "{'A':{'n':1}}",
    );
    assert_eq!(json.unwrap(), "{'A':{'n':1}}");
}

#[test]
fn what_would_be_read_as_another_value_is_refused() {
    let logical = |name| format!("{{'type':'long','logicalType':'{name}'}}");
    let decimal =
        |scale| format!("{{'type':'bytes','logicalType':'decimal','precision':9,'scale':{scale}}}");
    let symbols = |list| format!("{{'type':'enum','name':'E','symbols':{list}}}");
    let named = |name| format!("{{'type':'record','name':'{name}','fields':[]}}");
    for (written, read, json, words) in [
        (
            logical("timestamp-micros"),
            logical("timestamp-millis"),
            "1",
            "would be wrong",
        ),
        (decimal(2), decimal(3), "'1.5'", "scale 2"),
        (
            "'long'".into(),
            "'int'".into(),
            "1",
            "cannot be read as `int`",
        ),
        (
            "['null','int']".into(),
            "'int'".into(),
            "null",
            "`null` was written",
        ),
        (
            symbols("['A','B']"),
            symbols("['A']"),
            "'B'",
            "no symbol `B`",
        ),
        (named("A"), named("B"), "{}", "aliases"),
    ] {
        let why = resolved(types(&written), &types(&read), json).unwrap_err();
        assert!(why.contains(words), "{why}");
    }
    let why = resolved(record(""), &record("{'name':'n','type':'int'}"), "{}").unwrap_err();
    assert!(why.contains("`n` is missing"), "{why}");
    let lenient = types(&symbols("['X','B'],'default':'X'"));
    assert_eq!(
        resolved(types(&symbols("['B','C']")), &lenient, "'C'").unwrap(),
        "'X'"
    );
}

#[test]
fn json_comes_back_as_it_went_in() {
    let decimal = "'logicalType':'decimal','precision':9,'scale':2";
    for (schema, values) in [
        (
            format!("{{'type':'bytes',{decimal}}}"),
            &["'-0.05'", "'1234567.80'"][..],
        ),
        (
            format!("{{'type':'fixed','name':'F','size':8,{decimal}}}"),
            &["'-1.00'", "'1.28'"],
        ),
        (
            "['null','int','long']".into(),
            &["null", "{'long':1}", "{'int':1}"],
        ),
        (
            "['string','double']".into(),
            &["{'string':'NaN'}", "{'double':'NaN'}"],
        ),
        (
            "['null',{'type':'map','values':'int'}]".into(),
            &["{'map':1}", "{}"],
        ),
        (
            "{'type':'array','items':'float'}".into(),
            &["[]", "[0.1,'-Infinity']"],
        ),
    ] {
        for json in values {
            assert_eq!(
                resolved(types(&schema), &types(&schema), json).as_deref(),
                Ok(*json)
            );
        }
    }
    assert_eq!(packed(&types("'long'"), "2.0"), Ok(vec![4]));
    let optional = types("['null','string']");
    assert_eq!(
        packed(&optional, "{'string':'a'}"),
        packed(&optional, "'a'")
    );
}

#[test]
fn json_that_does_not_fit_is_named() {
    let types = record(
        "{'name':'n','type':'int','default':0},{'name':'d','default':null,\
         'type':['null',{'type':'bytes','logicalType':'decimal','precision':4,'scale':2}]}",
    );
    for (json, words) in [
        ("{'m':1}", "no field \"m\""),
        (
            "{'n':2147483648}",
            "in `n`, 2147483648 is not of type `int`",
        ),
        ("{'n':1.5}", "in `n`"),
        ("{'d':'1.234'}", "2 of them after the point"),
        ("{'d':'123'}", "at most 4 digits"),
    ] {
        let why = packed(&types, json).unwrap_err();
        assert!(why.contains(words), "{why}");
    }
}

#[test]
fn a_short_datum_cannot_claim_much_work_or_memory() {
    let huge = [0xfe, 0xff, 0xff, 0xff, 0x0f];
    let list = record("{'name':'next','type':['null','R']}");
    for (types, datum) in [
        (types("{'type':'array','items':'null'}"), &huge[..]),
        (types("'string'"), &huge),
        (list, &[2; 10_000]),
    ] {
        assert!(to_json::convert(&types, datum).is_err());
        assert!(Plan::new(types.clone(), &types).apply(datum).is_err());
    }
}

#[test]
fn schemas_are_taken_as_registries_hold_them() {
    let odd = "{'type':'error','name':'E','namespace':'my-db.public','doc':null,'fields':[\
        {'name':'a','type':'string','default':null},{'name':'b','type':{'type':'fixed','name':'F','size':1}},\
        {'name':'c','type':{'type':'my-db.public.F'}},{'name':'d','type':{'type':'int','logicalType':'own'}}]}";
    assert_eq!(
        packed(&types(odd), "{'a':'','b':'x','c':'y','d':1}").unwrap(),
        b"\0xy\x02"
    );

    let import = r#"{"type":"record","name":"a.Outer","fields":[{"name":"e","type":{"type":"enum","name":"E","symbols":["S"]}}]}"#;
    let both = parse::parse(r#"["a.E","a.Outer"]"#, [import]).unwrap();
    assert_eq!(packed(&both, "{'e':'S'}").unwrap(), [2, 0]);
    for (schema, words) in [
        ("{", "line 1 column 1"),
        ("'a.E'", "among the references"),
        ("['int','int']", "twice"),
    ] {
        let why = parse(&bundle(schema)).err().unwrap().to_string();
        assert!(why.contains(words), "{why}");
    }
}

/// Writes an item with a schema, and reads that as a `U`.
fn through<T, U>(schema: &str, item: &T) -> (Vec<u8>, Result<U, String>)
where
    T: Serialize + DeserializeOwned + 'static,
    U: Serialize + DeserializeOwned + 'static,
{
    let (bundle, mut bytes) = (bundle(schema), Vec::new());
    (typed(&bundle).unwrap().writer.unwrap().encode)(item, &mut bytes).unwrap();
    let read = typed(&bundle).and_then(|it| (it.prepare)(&bundle));
    let item = read.and_then(|read| {
        read(Data {
            after_id: None,
            bytes: &bytes,
        })
    });
    (bytes, item.map_err(|why| why.to_string()))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Either {
    Long(i64),
    Inner { n: u8 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Wide {
    id: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    skipped: Option<i32>,
    either: Vec<Option<Either>>,
    raw: Vec<u8>,
    pair: [u8; 2],
    price: String,
    rate: Option<f64>,
    flags: BTreeMap<String, Colour>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Colour {
    Red,
    Green,
}

const WIDE: &str = "{'type':'record','name':'Other','fields':[{'name':'skipped','type':['int','null'],'default':7},\
    {'name':'either','type':{'type':'array','items':['null','long',{'type':'record','name':'n.Inner','fields':[{'name':'n','type':'int'}]}]}},\
    {'name':'raw','type':'bytes'},{'name':'pair','type':{'type':'fixed','name':'F','size':2}},\
    {'name':'price','type':{'type':'bytes','logicalType':'decimal','precision':4,'scale':2}},{'name':'rate','type':['null','double']},\
    {'name':'flags','type':{'type':'map','values':{'type':'enum','name':'C','symbols':['Green','Red']}}},{'name':'id','type':'long'}]}";

#[test]
fn rust_types_come_back_whole_or_in_part() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Few {
        id: i64,
        price: f64,
    }
    let wide = Wide {
        id: 9,
        skipped: None,
        either: vec![None, Some(Either::Long(1)), Some(Either::Inner { n: 2 })],
        raw: vec![0xff],
        pair: [1, 2],
        price: "-1.50".into(),
        rate: Some(f64::INFINITY),
        flags: [("a".into(), Colour::Red)].into(),
    };
    assert_eq!(through(WIDE, &wide).1, Ok(wide.clone()));
    assert_eq!(through(WIDE, &wide).1, Ok(Few { id: 9, price: -1.5 }));
    let obstacle = typed::<Few>(&bundle(WIDE))
        .unwrap()
        .writer
        .unwrap()
        .obstacle;
    assert!(obstacle.unwrap().contains("`either` is missing"));
    let why = through::<_, BTreeMap<String, String>>(WIDE, &wide)
        .1
        .unwrap_err();
    assert!(
        why.contains("does not fit") && why.contains("in `skipped`"),
        "{why}"
    );
}

#[test]
fn bare_bytes_have_no_length_and_nothing_else_may_have_more_after_it() {
    let bytes = b"\x02hello".to_vec();
    assert_eq!(through("'bytes'", &bytes), (bytes.clone(), Ok(bytes)));
    assert!(to_json::convert(&types("'string'"), b"\x02hello").is_err());
    assert!(to_json::convert(&types("'string'"), b"\x02h\0\0").is_ok());
}
