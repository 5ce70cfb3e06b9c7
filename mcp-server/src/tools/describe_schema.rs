//! DescribeSchema: what a model needs to write a right query at the first try.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_schema::{
    Error,
    query::{
        Query, Sql, inventory,
        manual::{COOKBOOK, View},
    },
};

use super::{Sources, Tool};
use crate::{
    answer::Answer,
    budget::{Clipped, NAME_BYTES, clip},
};

const MOST_VALUES: usize = 25;
const OVERVIEW_EXAMPLES: usize = 6;

pub(super) struct DescribeSchema;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Input {
    /// One view to describe in full, such as llm_calls.
    view: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Output {
    dialect: String,
    rules: Vec<&'static str>,
    views: Vec<Description>,
    examples: Vec<Example>,
    services: Clipped<Vec<String>>,
    models: Clipped<Vec<String>>,
    tools: Clipped<Vec<String>>,
}

#[derive(Serialize, JsonSchema)]
struct Description {
    name: &'static str,
    one_row_per: &'static str,
    columns: Columns,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Columns {
    Names(String),
    InFull(Vec<Column>),
}

#[derive(Serialize, JsonSchema)]
struct Column {
    name: String,
    #[serde(rename = "type")]
    type_name: String,
    meaning: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
struct Example {
    question: &'static str,
    sql: String,
}

impl Tool for DescribeSchema {
    const NAME: &str = "DescribeSchema";
    const DESCRIPTION: &str = "Learn the SQL views before using QuerySql: the dialect, every view with its columns, \
        example queries, and the services, models and tools that are present. With view, that view's columns with \
        their types and meanings.";
    type Input = Input;
    type Output = Output;

    async fn call(Sources { query, .. }: Sources<'_>, input: Input) -> Result<Answer<Output>, Error> {
        let wanted = input.view.filter(|name| !name.is_empty()).map(|name| find(&name)).transpose()?;
        let views = match wanted {
            Some(view) => vec![in_full(query, view).await?],
            None => View::all().map(in_brief).collect(),
        };
        let dialect = query.status().await?.dialect();
        let recipes = COOKBOOK.iter().filter(|recipe| wanted.is_none_or(|view| recipe.reads(view.name)));
        let examples = recipes
            .take(OVERVIEW_EXAMPLES)
            .map(|recipe| Example { question: recipe.question, sql: recipe.sql(dialect) });
        let examples = examples.collect();

        let services = inventory::services(query, MOST_VALUES + 1).await?;
        let present = [
            services.into_iter().filter_map(|service| service.service_name).collect(),
            inventory::models(query, MOST_VALUES + 1).await?,
            inventory::tools(query, MOST_VALUES + 1).await?,
        ];
        let has_more = present.iter().any(|values| values.len() > MOST_VALUES);
        let [services, models, tools] = present.map(|mut values: Vec<String>| {
            values.truncate(MOST_VALUES);
            Clipped::new(&values, 80)
        });
        let (dialect, rules) = (dialect.to_string(), dialect.rules());
        let mut answer = Answer::new(Output { dialect, rules, views, examples, services, models, tools });
        if wanted.is_none() {
            answer.note("Pass view for its columns' types and meanings.");
        }
        if has_more {
            answer.note(format!(
                "Only {MOST_VALUES} services, models and tools each are listed; SELECT DISTINCT gives all."
            ));
        }
        Ok(answer)
    }
}

fn find(name: &str) -> Result<&'static View, Error> {
    View::all().find(|view| view.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
        let names: Vec<&str> = View::all().map(|view| view.name).collect();
        Error::bad_request(format!("there is no view {:?}", clip(name, NAME_BYTES)))
            .with_hint(format!("the views are {}", names.join(", ")))
    })
}

fn in_brief(view: &View) -> Description {
    let mut names: Vec<&str> = view.columns().map(|(name, _)| name).collect();
    names.sort_by_key(|name| !name.ends_with("_id"));
    Description { name: view.name, one_row_per: view.row, columns: Columns::Names(names.join(", ")) }
}

/// Types differ between stores, so they are asked of the store.
async fn in_full(query: &dyn Query, view: &View) -> Result<Description, Error> {
    let columns = query.sql(Sql::built_in(format!("SELECT * FROM {} LIMIT 0", view.name))).await?.columns;
    let columns = columns.into_iter().map(|column| Column {
        meaning: view.meaning(&column.name),
        name: column.name,
        type_name: column.type_name,
    });
    Ok(Description { name: view.name, one_row_per: view.row, columns: Columns::InFull(columns.collect()) })
}
