//! Aligned tables.

use serde_json::Value as Json;
use spanbook_schema::Error;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{BOLD, DIM, Output, cell, plain};

const GAP: &str = "  ";
/// A trace id is never cut, since it is there to be copied.
const NARROWEST: usize = 32;
/// In a file nothing is cut, but one long value does not pad every other row.
const WIDEST_PADDING: usize = 200;

pub(crate) struct Table {
    header: Vec<String>,
    rows: Vec<Vec<Option<String>>>,
    /// Columns that hold only numbers are aligned to the right.
    is_numeric: Vec<bool>,
}

impl Table {
    pub(crate) fn new<'a>(header: impl IntoIterator<Item = &'a str>) -> Self {
        let header: Vec<String> = header.into_iter().map(|name| plain(name).into_owned()).collect();
        Self { is_numeric: vec![true; header.len()], header, rows: Vec::new() }
    }

    pub(crate) fn push(&mut self, row: &[Json]) {
        for (is_numeric, value) in self.is_numeric.iter_mut().zip(row) {
            *is_numeric &= value.is_number() || value.is_null();
        }
        self.rows.push(row.iter().map(|value| Some(plain(&cell(value)?).into_owned())).collect());
    }

    pub(crate) fn write(&self, output: &mut Output) -> Result<(), Error> {
        let natural: Vec<usize> = (0..self.header.len()).map(|column| self.width_of(column)).collect();
        let widths = output.width().map_or_else(|| natural.clone(), |screen| fit(natural.clone(), screen));
        let line = |cells: &mut dyn Iterator<Item = Option<&str>>| {
            let laid_out = cells.enumerate().map(|(column, text)| self.lay_out(text, column, widths[column]));
            laid_out.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
        };
        output.line(format_args!(
            "{BOLD}{}{BOLD:#}",
            line(&mut self.header.iter().map(|name| Some(name.as_str())))
        ))?;
        for row in &self.rows {
            output.line(line(&mut row.iter().map(Option::as_deref)))?;
        }
        if widths != natural {
            output.line(format_args!(
                "{DIM}Values that end in … were cut to fit; pipe the output to get them whole.{DIM:#}"
            ))?;
        }
        Ok(())
    }

    fn width_of(&self, column: usize) -> usize {
        let cells = self.rows.iter().map(|row| row[column].as_deref().unwrap_or("NULL").width());
        cells.fold(self.header[column].width(), usize::max)
    }

    fn lay_out(&self, text: Option<&str>, column: usize, width: usize) -> String {
        let shown = cut(text.unwrap_or("NULL"), width);
        let padding = " ".repeat(width.min(WIDEST_PADDING).saturating_sub(shown.width()));
        let shown = if text.is_none() { format!("{DIM}{shown}{DIM:#}") } else { shown };
        if self.is_numeric[column] { padding + &shown } else { shown + &padding }
    }
}

/// Narrows the widest columns until the table fits, or none may get narrower.
fn fit(mut widths: Vec<usize>, screen: usize) -> Vec<usize> {
    let room = screen.saturating_sub(GAP.len() * widths.len().saturating_sub(1));
    let fits = |most: &usize| widths.iter().map(|width| width.min(most)).sum::<usize>() <= room;
    let most = (NARROWEST..=room).rev().find(fits).unwrap_or(NARROWEST);
    widths.iter_mut().for_each(|width| *width = most.min(*width));
    widths
}

/// `text` within `width` columns, ending in … if it had to be cut.
pub(crate) fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = 1;
    let has_room = |letter: &char| {
        used += letter.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(has_room).chain(['…']).collect()
}
