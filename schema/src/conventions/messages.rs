//! The shapes of messages, parts, tool definitions and documents.
//!
//! An agent resends its whole history with each call, so this reads a value once and builds no tree,
//! and a fault that every message repeats is one finding.

use std::{borrow::Cow, fmt};

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use spanbook_otlp::{Value, json_text};

use super::{Report, Rule, report::quote, structured::Structured, text};

/// What the elements of an array are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    InputMessages,
    OutputMessages,
    Parts,
    ToolDefinitions,
    Documents,
}

impl Shape {
    fn noun(self) -> &'static str {
        match self {
            Self::InputMessages | Self::OutputMessages => "message",
            Self::Parts => "part",
            Self::ToolDefinitions => "tool definition",
            Self::Documents => "document",
        }
    }

    pub(super) fn required(self) -> &'static [Field] {
        match self {
            Self::InputMessages => &[Field::Role, Field::Parts],
            Self::OutputMessages => &[Field::Role, Field::Parts, Field::FinishReason],
            Self::Parts => &[Field::Type],
            Self::ToolDefinitions => &[Field::Type, Field::Name],
            Self::Documents => &[Field::Id, Field::Score],
        }
    }

    fn example(self) -> &'static str {
        match self {
            Self::InputMessages => r#"[{"role": "user", "parts": [{"type": "text", "content": "..."}]}]"#,
            Self::OutputMessages => r#"[{"role": "assistant", "parts": [...], "finish_reason": "stop"}]"#,
            Self::Parts => r#"[{"type": "text", "content": "..."}]"#,
            Self::ToolDefinitions => r#"[{"type": "function", "name": "..."}]"#,
            Self::Documents => r#"[{"id": "...", "score": 0.9}]"#,
        }
    }
}

macro_rules! fields {
    ($($variant:ident = $name:literal: $kind:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(super) enum Field { $($variant,)* }

        impl Field {
            const COUNT: usize = [$($name),*].len();

            fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    // The conventions' own example uses this name for a tool's response.
                    "result" => Some(Self::Response),
                    _ => None,
                }
            }

            pub(super) fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            fn kind(self) -> Kind {
                match self { $(Self::$variant => Kind::$kind,)* }
            }
        }
    };
}

fields! {
    Content = "content": Text,
    FileId = "file_id": Text,
    FinishReason = "finish_reason": Text,
    Id = "id": Text,
    Modality = "modality": Text,
    Name = "name": Text,
    Parts = "parts": Array,
    Response = "response": Any,
    Role = "role": Text,
    Score = "score": Number,
    ServerToolCall = "server_tool_call": Any,
    ServerToolCallResponse = "server_tool_call_response": Any,
    Type = "type": Text,
    Uri = "uri": Text,
}

/// What each well-known type of part requires. A part of another type needs nothing more.
pub(super) const PARTS: &[(&str, &[Field])] = &[
    ("text", &[Field::Content]),
    ("tool_call", &[Field::Name]),
    ("tool_call_response", &[Field::Response]),
    ("reasoning", &[Field::Content]),
    ("blob", &[Field::Modality, Field::Content]),
    ("file", &[Field::Modality, Field::FileId]),
    ("uri", &[Field::Modality, Field::Uri]),
    ("server_tool_call", &[Field::Name, Field::ServerToolCall]),
    ("server_tool_call_response", &[Field::ServerToolCallResponse]),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Text,
    Number,
    Array,
    Object,
    Any,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    NotAnObject(Shape),
    /// The shape, the type if it is a well-known part, and the field.
    Missing(Shape, Option<&'static str>, Field),
    Mistyped(Shape, Option<&'static str>, Field),
}

pub(super) fn check(key: &str, shape: Shape, value: Option<&Value>, report: &mut Report) {
    let mut faults = Vec::new();
    let kind = match value {
        Some(Value::StringValue(json)) => match read_json(key, shape, json, &mut faults, report) {
            Ok(kind) => kind,
            Err(error) => return report_unreadable(key, shape, json, &error, report),
        },
        _ => {
            let reader = Reader { expect: Expect::List(shape), faults: &mut faults };
            reader.deserialize(Structured(value)).map_or(Kind::Any, |read| read.kind)
        }
    };
    if kind != Kind::Array {
        let message = format!("{key} is not an array of {}s", shape.noun());
        report.add(Rule::BadMessage, Some(key), message, format!("send {}", shape.example()));
    }
    for fault in faults {
        let (problem, fix) = describe(fault);
        report.add(Rule::BadMessage, Some(key), format!("in {key}, {problem}"), fix);
    }
}

fn read_json(
    key: &str,
    shape: Shape,
    json: &str,
    faults: &mut Vec<Fault>,
    report: &mut Report,
) -> serde_json::Result<Kind> {
    let mut read = |json: &str| {
        let mut deserializer = serde_json::Deserializer::from_str(json);
        let read = Reader { expect: Expect::List(shape), faults }.deserialize(&mut deserializer)?;
        deserializer.end().map(|()| read.kind)
    };
    read(json).or_else(|error| match json_text::without_lone_surrogates(json) {
        Cow::Borrowed(_) => Err(error),
        Cow::Owned(repaired) => {
            text::invalid(Some(key), &quote(key), report);
            read(&repaired)
        }
    })
}

fn report_unreadable(key: &str, shape: Shape, json: &str, error: &serde_json::Error, report: &mut Report) {
    let (message, fix) = if error.is_eof() && json.trim_start().starts_with(['[', '{']) {
        let fix = "raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, or shorten the content before it is serialised";
        (format!("{key} is cut off in the middle of its JSON"), fix.to_owned())
    } else {
        (format!("{key} is not JSON"), format!("send {}", shape.example()))
    };
    report.add(Rule::BadMessage, Some(key), message, fix);
}

fn describe(fault: Fault) -> (String, String) {
    let subject = |shape: Shape, part_type| match part_type {
        Some(part_type) => format!("a {part_type} part"),
        None => format!("a {}", shape.noun()),
    };
    match fault {
        Fault::NotAnObject(shape) => {
            (format!("{} is not an object", subject(shape, None)), format!("send {}", shape.example()))
        }
        Fault::Missing(shape, part_type, field) => {
            let fix = match (field, part_type) {
                (Field::Modality, _) => r#"add "modality": image, video, audio, document or another"#.into(),
                (Field::Content, _) => r#"put what the part holds under "content""#.into(),
                (_, Some(_)) => format!("add {:?}", field.name()),
                (_, None) => format!("add {:?}, as in {}", field.name(), shape.example()),
            };
            (format!("{} has no {:?}", subject(shape, part_type), field.name()), fix)
        }
        Fault::Mistyped(shape, part_type, field) => {
            let expected = match field.kind() {
                Kind::Array => "an array",
                Kind::Number => "a number",
                _ => "a string",
            };
            let problem = format!("{:?} of {} is not {expected}", field.name(), subject(shape, part_type));
            (problem, format!("send it as {expected}"))
        }
    }
}

#[derive(Clone, Copy)]
enum Expect {
    List(Shape),
    Element(Shape),
    Key,
    PartType,
    Anything,
}

/// Reads any value without failing, and notes how it departs from what is expected.
struct Reader<'a> {
    expect: Expect,
    faults: &'a mut Vec<Fault>,
}

struct Read {
    kind: Kind,
    /// Set for a key that is a known field.
    field: Option<Field>,
    /// Set for a well-known type of part.
    part: Option<&'static (&'static str, &'static [Field])>,
}

impl From<Kind> for Read {
    fn from(kind: Kind) -> Self {
        Self { kind, field: None, part: None }
    }
}

impl Reader<'_> {
    fn inner(&mut self, expect: Expect) -> Reader<'_> {
        Reader { expect, faults: self.faults }
    }

    fn note(&mut self, fault: Fault) {
        if !self.faults.contains(&fault) {
            self.faults.push(fault);
        }
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Read;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Read, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($($value:ty)?) => $kind:ident,)*) => {$(
        fn $method<E>(self $(, _: $value)?) -> Result<Read, E> {
            Ok(Kind::$kind.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Read;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    scalars! {
        visit_unit() => Any,
        visit_bool(bool) => Any,
        visit_i64(i64) => Number,
        visit_u64(u64) => Number,
        visit_f64(f64) => Number,
        visit_bytes(&[u8]) => Text,
    }

    fn visit_str<E>(self, text: &str) -> Result<Read, E> {
        let mut read = Read::from(Kind::Text);
        match self.expect {
            Expect::Key => read.field = Field::from_name(text),
            Expect::PartType => read.part = PARTS.iter().find(|(name, _)| *name == text),
            _ => {}
        }
        Ok(read)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<Read, A::Error> {
        let Expect::List(shape) = self.expect else {
            return IgnoredAny.visit_seq(elements).map(|_| Kind::Array.into());
        };
        while let Some(element) = elements.next_element_seed(self.inner(Expect::Element(shape)))? {
            if element.kind != Kind::Object {
                self.note(Fault::NotAnObject(shape));
            }
        }
        Ok(Kind::Array.into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Read, A::Error> {
        let Expect::Element(shape) = self.expect else {
            return IgnoredAny.visit_map(entries).map(|_| Kind::Object.into());
        };
        let mut kinds = [None; Field::COUNT];
        let mut part = None;
        while let Some(key) = entries.next_key_seed(self.inner(Expect::Key))? {
            let Some(field) = key.field else {
                entries.next_value::<IgnoredAny>()?;
                continue;
            };
            let expect = match (field, shape) {
                (Field::Parts, Shape::InputMessages | Shape::OutputMessages) => Expect::List(Shape::Parts),
                (Field::Type, Shape::Parts) => Expect::PartType,
                _ => Expect::Anything,
            };
            let value = entries.next_value_seed(self.inner(expect))?;
            kinds[field as usize] = Some(value.kind);
            part = part.or(value.part);
        }
        let (part_type, required) = part.map_or((None, shape.required()), |part| (Some(part.0), part.1));
        for &field in required {
            match kinds[field as usize] {
                None => self.note(Fault::Missing(shape, part_type, field)),
                Some(kind) if kind == field.kind() || field.kind() == Kind::Any => {}
                Some(_) => self.note(Fault::Mistyped(shape, part_type, field)),
            }
        }
        Ok(Kind::Object.into())
    }
}
