//! Which views a statement names. Its dialect is not known yet, so this goes by words, and errs towards a
//! refusal: a view that is asked of the wrong store would answer with nothing.

use spanbook_schema::query::manual::{Origin, View};

#[derive(Debug, Default, PartialEq)]
pub(super) struct NamedViews {
    /// A view that the statement surely reads, and that only a server's own store has.
    pub(super) own: Option<&'static str>,
    /// Whether the statement may read the audit log.
    pub(super) has_audit: bool,
    /// A view of records or of their analysis that the statement may read.
    pub(super) telemetry: Option<&'static str>,
    /// Whether the statement may read a view that the analysis fills.
    pub(super) has_derived: bool,
}

impl NamedViews {
    pub(super) fn named_in(sql: &str) -> Self {
        let (mut views, mut previous) = (Self::default(), "");
        for (word, is_string) in words(sql) {
            let follows = |keywords: &[&str]| keywords.iter().any(|it| previous.eq_ignore_ascii_case(it));
            let is_table = follows(&["from", "join", "describe", "summarize", "table", "pivot", "unpivot"]);
            let may_be_table = is_table || !(is_string || follows(&["as"]));
            match View::all()
                .find(|view| view.name.eq_ignore_ascii_case(word))
                .map(|view| (view.name, view.origin()))
            {
                Some((name, origin @ (Origin::Audit | Origin::Server))) if may_be_table => {
                    views.own = is_table.then_some(name).or(views.own);
                    views.has_audit |= origin == Origin::Audit;
                }
                Some((name, origin @ (Origin::Records | Origin::Analysis))) if may_be_table => {
                    views.telemetry = Some(name);
                    views.has_derived |= origin == Origin::Analysis;
                }
                _ => {}
            }
            previous = word;
        }
        views
    }
}

/// Each word outside comments, and each string as a whole. The flag says whether the item is a string.
fn words(mut sql: &str) -> Vec<(&str, bool)> {
    let is_letter = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut words = Vec::new();
    while let Some(first) = sql.chars().next() {
        let enclosed = |open: &str, close: &str| {
            sql.strip_prefix(open).map(|rest: &str| rest.split_once(close).unwrap_or((rest, "")))
        };
        sql = if let Some((_, rest)) = enclosed("--", "\n").or_else(|| enclosed("/*", "*/")) {
            rest
        } else if let Some((text, rest)) = enclosed("'", "'") {
            words.push((text, true));
            rest
        } else if is_letter(first) {
            let (word, rest) = sql.split_at(sql.find(|letter| !is_letter(letter)).unwrap_or(sql.len()));
            words.push((word, false));
            rest
        } else {
            &sql[first.len_utf8()..]
        };
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn views_are_told_from_strings_comments_and_aliases() {
        for (sql, own, telemetry) in [
            ("SELECT count(*) AS decisions FROM traces -- FROM releases", None, Some("traces")),
            (
                "select count(*) as spans from \"Decisions\" where actor = 'the traces'",
                Some("decisions"),
                None,
            ),
            ("FROM /* it's */ decisions, llm_calls", Some("decisions"), Some("llm_calls")),
            ("FROM deliveries JOIN 'spans' ON true", Some("deliveries"), Some("spans")),
            ("SELECT 'é", None, None),
        ] {
            let views = NamedViews::named_in(sql);
            assert_eq!((views.own, views.telemetry), (own, telemetry), "{sql}");
        }
    }
}
