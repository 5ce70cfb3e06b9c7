//! The shape of OTLP's messages, as data. It drives the JSON codec and the repair of invalid text.
//!
//! The `strindex` fields are left out: they belong to profiles, and other signals treat them as absent.

use Kind::*;

pub(super) type Fields = &'static [Field];

pub(super) struct Field {
    pub(super) tag: u32,
    pub(super) json_name: &'static str,
    pub(super) kind: Kind,
    pub(super) is_repeated: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    Bytes,
    /// Bytes that JSON spells in hex.
    Id,
    Bool,
    Uint32,
    Sint32,
    Fixed32,
    Int64,
    Uint64,
    Fixed64,
    Sfixed64,
    Double,
    /// Holds the lookup of a value by its name.
    Enum(fn(&str) -> Option<i32>),
    Message(Fields),
}

const fn one(tag: u32, json_name: &'static str, kind: Kind) -> Field {
    Field { tag, json_name, kind, is_repeated: false }
}

const fn many(tag: u32, json_name: &'static str, kind: Kind) -> Field {
    Field { tag, json_name, kind, is_repeated: true }
}

const fn attributes(tag: u32) -> Field {
    many(tag, "attributes", Message(&KEY_VALUE))
}

macro_rules! by_name {
    ($enum:ty) => {
        Enum(|name| <$enum>::from_str_name(name).map(i32::from))
    };
}

pub(super) static ANY_VALUE: [Field; 7] = [
    one(1, "stringValue", Text),
    one(2, "boolValue", Bool),
    one(3, "intValue", Int64),
    one(4, "doubleValue", Double),
    one(5, "arrayValue", Message(&[many(1, "values", Message(&ANY_VALUE))])),
    one(6, "kvlistValue", Message(&[many(1, "values", Message(&KEY_VALUE))])),
    one(7, "bytesValue", Bytes),
];

static KEY_VALUE: [Field; 2] = [one(1, "key", Text), one(2, "value", Message(&ANY_VALUE))];

static ENTITY_REF: [Field; 4] = [
    one(1, "schemaUrl", Text),
    one(2, "type", Text),
    many(3, "idKeys", Text),
    many(4, "descriptionKeys", Text),
];

static RESOURCE_FIELDS: [Field; 3] =
    [attributes(1), one(2, "droppedAttributesCount", Uint32), many(3, "entityRefs", Message(&ENTITY_REF))];

const RESOURCE: Field = one(1, "resource", Message(&RESOURCE_FIELDS));

const SCOPE: Field = one(
    1,
    "scope",
    Message(&[
        one(1, "name", Text),
        one(2, "version", Text),
        attributes(3),
        one(4, "droppedAttributesCount", Uint32),
    ]),
);

const SCHEMA_URL: Field = one(3, "schemaUrl", Text);

pub(super) static TRACES: Fields = &[many(
    1,
    "resourceSpans",
    Message(&[RESOURCE, many(2, "scopeSpans", Message(SCOPE_SPANS)), SCHEMA_URL]),
)];

static SCOPE_SPANS: Fields = &[SCOPE, many(2, "spans", Message(SPAN)), SCHEMA_URL];

static SPAN: Fields = &[
    one(1, "traceId", Id),
    one(2, "spanId", Id),
    one(3, "traceState", Text),
    one(4, "parentSpanId", Id),
    one(5, "name", Text),
    one(6, "kind", by_name!(super::trace::span::SpanKind)),
    one(7, "startTimeUnixNano", Fixed64),
    one(8, "endTimeUnixNano", Fixed64),
    attributes(9),
    one(10, "droppedAttributesCount", Uint32),
    many(11, "events", Message(EVENT)),
    one(12, "droppedEventsCount", Uint32),
    many(13, "links", Message(LINK)),
    one(14, "droppedLinksCount", Uint32),
    one(15, "status", Message(STATUS)),
    one(16, "flags", Fixed32),
];

static EVENT: Fields = &[
    one(1, "timeUnixNano", Fixed64),
    one(2, "name", Text),
    attributes(3),
    one(4, "droppedAttributesCount", Uint32),
];

static LINK: Fields = &[
    one(1, "traceId", Id),
    one(2, "spanId", Id),
    one(3, "traceState", Text),
    attributes(4),
    one(5, "droppedAttributesCount", Uint32),
    one(6, "flags", Fixed32),
];

static STATUS: Fields =
    &[one(2, "message", Text), one(3, "code", by_name!(super::trace::status::StatusCode))];

pub(super) static LOGS: Fields =
    &[many(1, "resourceLogs", Message(&[RESOURCE, many(2, "scopeLogs", Message(SCOPE_LOGS)), SCHEMA_URL]))];

static SCOPE_LOGS: Fields = &[SCOPE, many(2, "logRecords", Message(LOG_RECORD)), SCHEMA_URL];

static LOG_RECORD: Fields = &[
    one(1, "timeUnixNano", Fixed64),
    one(2, "severityNumber", by_name!(super::logs::SeverityNumber)),
    one(3, "severityText", Text),
    one(5, "body", Message(&ANY_VALUE)),
    attributes(6),
    one(7, "droppedAttributesCount", Uint32),
    one(8, "flags", Fixed32),
    one(9, "traceId", Id),
    one(10, "spanId", Id),
    one(11, "observedTimeUnixNano", Fixed64),
    one(12, "eventName", Text),
];

pub(super) static METRICS: Fields = &[many(
    1,
    "resourceMetrics",
    Message(&[RESOURCE, many(2, "scopeMetrics", Message(SCOPE_METRICS)), SCHEMA_URL]),
)];

static SCOPE_METRICS: Fields = &[SCOPE, many(2, "metrics", Message(&METRIC)), SCHEMA_URL];

const fn points(point: Fields) -> Field {
    many(1, "dataPoints", Message(point))
}

const TEMPORALITY: Field = one(2, "aggregationTemporality", by_name!(super::metrics::AggregationTemporality));
const START_TIME: Field = one(2, "startTimeUnixNano", Fixed64);
const TIME: Field = one(3, "timeUnixNano", Fixed64);
const COUNT: Field = one(4, "count", Fixed64);
const SUM: Field = one(5, "sum", Double);

pub(super) static METRIC: [Field; 9] = [
    one(1, "name", Text),
    one(2, "description", Text),
    one(3, "unit", Text),
    one(5, "gauge", Message(&[points(NUMBER_POINT)])),
    one(7, "sum", Message(&[points(NUMBER_POINT), TEMPORALITY, one(3, "isMonotonic", Bool)])),
    one(9, "histogram", Message(&[points(HISTOGRAM_POINT), TEMPORALITY])),
    one(10, "exponentialHistogram", Message(&[points(EXPONENTIAL_POINT), TEMPORALITY])),
    one(11, "summary", Message(&[points(SUMMARY_POINT)])),
    many(12, "metadata", Message(&KEY_VALUE)),
];

static NUMBER_POINT: Fields = &[
    START_TIME,
    TIME,
    one(4, "asDouble", Double),
    many(5, "exemplars", Message(EXEMPLAR)),
    one(6, "asInt", Sfixed64),
    attributes(7),
    one(8, "flags", Uint32),
];

static HISTOGRAM_POINT: Fields = &[
    START_TIME,
    TIME,
    COUNT,
    SUM,
    many(6, "bucketCounts", Fixed64),
    many(7, "explicitBounds", Double),
    many(8, "exemplars", Message(EXEMPLAR)),
    attributes(9),
    one(10, "flags", Uint32),
    one(11, "min", Double),
    one(12, "max", Double),
];

static EXPONENTIAL_POINT: Fields = &[
    attributes(1),
    START_TIME,
    TIME,
    COUNT,
    SUM,
    one(6, "scale", Sint32),
    one(7, "zeroCount", Fixed64),
    one(8, "positive", Message(BUCKETS)),
    one(9, "negative", Message(BUCKETS)),
    one(10, "flags", Uint32),
    many(11, "exemplars", Message(EXEMPLAR)),
    one(12, "min", Double),
    one(13, "max", Double),
    one(14, "zeroThreshold", Double),
];

static BUCKETS: Fields = &[one(1, "offset", Sint32), many(2, "bucketCounts", Uint64)];

static SUMMARY_POINT: Fields = &[
    START_TIME,
    TIME,
    COUNT,
    SUM,
    many(6, "quantileValues", Message(&[one(1, "quantile", Double), one(2, "value", Double)])),
    attributes(7),
    one(8, "flags", Uint32),
];

static EXEMPLAR: Fields = &[
    one(2, "timeUnixNano", Fixed64),
    one(3, "asDouble", Double),
    one(4, "spanId", Id),
    one(5, "traceId", Id),
    one(6, "asInt", Sfixed64),
    many(7, "filteredAttributes", Message(&KEY_VALUE)),
];
