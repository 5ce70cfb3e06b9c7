//! The period and the filters that the overview, the problems and the cost are shown for.

use maud::{Markup, html};
use spanbook_schema::{
    Error,
    query::{
        Period,
        for_pages::{Choices, ChoicesWithin},
    },
    time::Timestamp,
};

use crate::{Sources, format, parts::filters, request::Parameters};

pub(crate) const ALL: &str = "all";
const PERIODS: [(&str, &str); 6] =
    [("", "Latest"), ("1h", "1 h"), ("24h", "24 h"), ("7d", "7 d"), ("30d", "30 d"), (ALL, "All")];
/// The default period ends with the newest data and fits it, so that a first few runs fill the charts too.
const LATEST_HOURS: u16 = 24;
/// The filters that have a menu.
pub(crate) const MENUS: [&str; 3] = ["service_name", "environment", "version"];

pub(crate) struct Scope {
    /// All of the page's parameters but the place in its list.
    parameters: Parameters,
    pub(crate) choices: Choices,
}

impl Scope {
    pub(crate) async fn read(ui: &Sources, parameters: &Parameters) -> Result<Self, Error> {
        let period = Period {
            start_time: parameters.owned("start_time").filter(|start| start != ALL),
            end_time: parameters.owned("end_time"),
            latest_hours: parameters.get("start_time").is_none().then_some(LATEST_HOURS),
            ..Period::default()
        };
        Ok(Self {
            parameters: parameters.without("offset"),
            choices: ui.query.for_page(ChoicesWithin(period)).await?,
        })
    }

    /// The filters apart from those on time.
    pub(crate) fn filters(&self) -> Parameters {
        self.parameters.only(&MENUS)
    }

    /// The filters with both ends of the period, so that a link leads to the same rows later on.
    pub(crate) fn exact_filters(&self) -> Parameters {
        self.filters().between(self.choices.timeline.start, self.choices.timeline.end)
    }

    /// The filters for occurrences of problems. Those are timed by their end, which may come after the newest start.
    pub(crate) fn filters_for_problems(&self) -> Parameters {
        let filters = self.filters().with("end_time", self.parameters.get("end_time").unwrap_or_default());
        match self.parameters.get("start_time") {
            Some(ALL) => filters,
            _ => filters.with("start_time", format::instant(self.choices.timeline.start)),
        }
    }

    /// The start of the period, or a later one for which the store holds all of an equal period before.
    pub(crate) fn comparable_start(&self) -> Timestamp {
        let Choices { timeline, stored_since, .. } = self.choices;
        timeline
            .start
            .max(stored_since.map_or(timeline.start, |since| timeline.end - (timeline.end - since) / 2))
    }

    pub(crate) fn dates(&self) -> Markup {
        period(self.choices.timeline.start, self.choices.timeline.end)
    }

    /// The default period must not hide that there is more.
    pub(crate) fn link_to_older(&self, path: &str) -> Markup {
        let Choices { timeline, stored_since, .. } = self.choices;
        let hides_older = self.parameters.get("start_time").is_none()
            && stored_since.is_some_and(|since| since < timeline.start);
        html! { @if hides_older { a href=(self.parameters.with("start_time", ALL).at(path)) { "Include older traces" } } }
    }

    pub(crate) fn controls(&self, path: &str) -> Markup {
        let Self { parameters, choices } = self;
        let menus = [
            ("All services", &choices.services),
            ("All environments", &choices.environments),
            ("All versions", &choices.versions),
        ];
        let chosen_period = parameters.get("start_time").unwrap_or_default();
        html! {
            form.controls action=(path) autocomplete="off" data-submit-on-change {
                @for (name, value) in parameters.0.iter().filter(|(name, _)| !MENUS.contains(&name.as_str())) {
                    input type="hidden" name=(name) value=(value);
                }
                @for (name, (any, values)) in MENUS.into_iter().zip(menus) {
                    @if !values.is_empty() || parameters.get(name).is_some() { (filters::menu_of_values(parameters, name, any, values)) }
                }
                button.apply { "Apply" }
                nav.segments aria-label="Period" { @for (age, name) in PERIODS {
                    a href=(parameters.without("end_time").with("start_time", age).at(path))
                        aria-current=[(chosen_period == age).then_some("true")] { (name) }
                } }
            }
        }
    }
}

pub(crate) fn period(start: Timestamp, end: Timestamp) -> Markup {
    html! { span { (format::time(Some(start))) " to " (format::time(Some(end))) } }
}
