use protocol::{Field, Run, Value};

/// As `print` shows it: a pointer comes with its type.
pub(crate) fn whole(value: &Value, pretty: bool) -> String {
    match value {
        Value::Pointer { type_name: Some(name), text } => format!("({name}) {text}"),
        _ => part(value, pretty.then_some(0)),
    }
}

pub(crate) fn plain(value: &Value) -> String {
    part(value, None)
}

/// With `indent`, each member of a struct gets a line.
pub(super) fn part(value: &Value, indent: Option<usize>) -> String {
    match value {
        Value::Scalar(text) | Value::Pointer { text, .. } => text.clone(),
        Value::Reference { address, target } => format!("@{address:#x}: {}", part(target, indent)),
        Value::Elided => "...".to_owned(),
        Value::OptimizedOut => "<optimized out>".to_owned(),
        Value::Unavailable(why) => format!("<unavailable: {why}>"),
        Value::Record(fields) if fields.is_empty() => "{<No data fields>}".to_owned(),
        Value::Record(fields) => {
            let fields = fields.iter().map(|own| field(own, indent.map(|width| width + 2)));
            match indent.map(|width| " ".repeat(width)) {
                None => format!("{{{}}}", fields.collect::<Vec<_>>().join(", ")),
                Some(margin) => {
                    let lines: Vec<_> = fields.map(|field| format!("{margin}  {field}")).collect();
                    format!("{{\n{}\n{margin}}}", lines.join(",\n"))
                }
            }
        }
        Value::Array { runs, truncated } => {
            let run = |Run { value, count }: &Run| match count {
                1 => part(value, indent),
                _ => format!("{} <repeats {count} times>", part(value, indent)),
            };
            format!(
                "{{{}{}}}",
                runs.iter().map(run).collect::<Vec<_>>().join(", "),
                if *truncated { "..." } else { "" }
            )
        }
    }
}

fn field(Field { name, is_base, value }: &Field, indent: Option<usize>) -> String {
    match (name.as_str(), is_base) {
        ("", _) => part(value, indent),
        (_, true) => format!("<{name}> = {}", part(value, indent)),
        (_, false) => format!("{name} = {}", part(value, indent)),
    }
}
