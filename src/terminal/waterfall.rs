//! A trace's outline, with a bar for each span. Without colour, the bars' shades say the same.

use anstyle::{AnsiColor, Style};
use spanbook_analysis::diagnosis::{Fold, Link, Node, Outline, SpanTree};
use spanbook_schema::{Error, display::format_duration};
use unicode_width::UnicodeWidthStr;

use super::{DIM, Output, RED, YELLOW, plain, table::cut};

const MODEL: Style = AnsiColor::Magenta.on_default();
const TOOL: Style = AnsiColor::Cyan.on_default();
const OTHER: Style = AnsiColor::Blue.on_default();

const WIDTH_IN_A_PIPE: usize = 120;
/// The span id, the duration and the gaps between the columns.
const FIXED_COLUMNS: usize = 16 + 11 + 4;
/// Beyond this, a number says how deep a span is.
const DEEPEST_INDENT: usize = 10;

pub(crate) fn write(output: &mut Output, tree: &SpanTree<'_>, outline: &Outline) -> Result<(), Error> {
    let width = output.width().unwrap_or(WIDTH_IN_A_PIPE);
    let room = width.saturating_sub(FIXED_COLUMNS).max(30);
    let labels: Vec<String> = outline.lines.iter().map(|line| label(&tree.nodes[line.node])).collect();
    let label_width = labels.iter().map(|label| label.width()).max().unwrap_or(0).min(room * 2 / 3);
    let bar_width = (room - label_width).min(60);
    // In a pipe, a remark is as long as it needs to be.
    let remark_width = output.width().map_or(usize::MAX, |width| width.saturating_sub(17).max(30));

    let mut last_link = Link::Root;
    for (line, label) in outline.lines.iter().zip(&labels) {
        let node = &tree.nodes[line.node];
        if node.depth == 0 && std::mem::replace(&mut last_link, node.link) != node.link {
            match node.link {
                Link::Orphan(parent) => {
                    output.line(format_args!("{YELLOW}{parent} (never arrived){YELLOW:#}"))?
                }
                Link::Cycle => {
                    output.line(format_args!("{:17}{YELLOW}(a cycle of parents){YELLOW:#}", ""))?
                }
                Link::Root | Link::Under(_) => {}
            }
        }
        let label = cut(label, label_width);
        let padding = " ".repeat(label_width.saturating_sub(label.width()));
        let duration = node.span.duration_ms.map_or("?".to_owned(), format_duration);
        let (style, bar) = (style(node), bar(node, tree.extent_ms, bar_width));
        let id = node.span.span_id;
        output.line(format_args!(
            "{DIM}{id}{DIM:#} {style}{label}{style:#}{padding} {duration:>11} {style}{bar}{style:#}"
        ))?;

        let error = node.error_message().filter(|_| node.is_error && !node.has_error_below);
        for (style, remark) in [(RED, error), (DIM, line.fold.as_ref().map(folded))] {
            let Some(remark) = remark else { continue };
            let remark = cut(&format!("{}  {}", indent(node), plain(&remark)), remark_width);
            output.line(format_args!("{:17}{style}{remark}{style:#}", ""))?;
        }
    }
    let hidden = match outline.folded.len() {
        0 => String::new(),
        spans => format!(" {spans} spans are folded; --all draws them."),
    };
    output.line(format_args!("\n{DIM}█ on the critical path, ░ off it, ✗ failed.{hidden}{DIM:#}"))
}

fn indent(node: &Node<'_>) -> String {
    "  ".repeat(node.depth.min(DEEPEST_INDENT))
}

fn label(node: &Node<'_>) -> String {
    let depth = if node.depth > DEEPEST_INDENT { format!("[{}] ", node.depth) } else { String::new() };
    let mark = if node.is_error { "✗ " } else { "" };
    let count = |tokens: Option<i64>| tokens.map_or("?".to_owned(), |tokens| tokens.to_string());
    let tokens = match (node.totals.input_tokens, node.totals.output_tokens) {
        (None, None) => String::new(),
        (input, output) => format!(" ({} → {})", count(input), count(output)),
    };
    format!("{}{depth}{mark}{}{tokens}", indent(node), plain(&node.span.name))
}

fn style(node: &Node<'_>) -> Style {
    match node {
        Node { is_error: true, .. } => RED,
        Node { llm_call: Some(_), .. } => MODEL,
        Node { tool_call: Some(_), .. } => TOOL,
        _ => OTHER,
    }
}

/// However short a span, it gets one cell.
fn bar(node: &Node<'_>, extent_ms: f64, width: usize) -> String {
    let Some(start) = node.offset_ms else { return String::new() };
    let cell = |ms: f64| (ms / extent_ms.max(f64::MIN_POSITIVE) * width as f64).round() as usize;
    let first = cell(start).min(width - 1);
    let end = cell(start + node.span.duration_ms.unwrap_or(0.0)).clamp(first + 1, width);
    " ".repeat(first) + &(if node.critical_ms.is_some() { "█" } else { "░" }).repeat(end - first)
}

fn folded(fold: &Fold) -> String {
    let time = fold.duration_ms.map(|ms| format!(", {} in all", format_duration(ms))).unwrap_or_default();
    format!("+ {} more like it ({} spans{time})", fold.similar_siblings, fold.spans)
}
