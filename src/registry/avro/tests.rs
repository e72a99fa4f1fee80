use super::*;
use crate::registry::Schema;

fn types(schema: &str) -> Types {
    let (schema, imports) = (Schema::avro(schema.replace('\'', "\"")), Vec::new());
    parse(&Bundle { schema, imports }).unwrap().1
}

fn record(fields: &str) -> Types {
    types(&format!(
        "{{'type':'record','name':'R','fields':[{fields}]}}"
    ))
}

fn packed(types: &Types, json: &str) -> Result<Vec<u8>, String> {
    let mut datum = Vec::new();
    let packed = from_json::convert(types, &json.replace('\'', "\""), &mut datum);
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
            "a `null` was written",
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
        ("{'n':2147483648}", "in `n`, 2147483648 is not a `int`"),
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
