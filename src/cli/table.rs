//! Rows of text in aligned columns.

/// Prints in pages, so a column can only widen.
pub(super) struct TextTable {
    titles: Option<Vec<String>>,
    widths: Vec<usize>,
    /// The columns from this one on are aligned to the right.
    pub numbers_from: usize,
}

impl TextTable {
    pub fn new(titles: &[&str]) -> Self {
        let (widths, numbers_from) = (vec![0; titles.len()], titles.len());
        Self { titles: Some(titles.iter().map(ToString::to_string).collect()), widths, numbers_from }
    }

    pub fn page(&mut self, rows: Vec<Vec<String>>) -> String {
        let rows: Vec<_> = self.titles.take().into_iter().chain(rows).collect();
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        rows.iter().map(|row| self.line(row)).collect()
    }

    fn line(&self, row: &[String]) -> String {
        let padded = row.iter().zip(&self.widths).enumerate().map(|(column, (cell, width))| {
            if column < self.numbers_from { format!("{cell:<width$}  ") } else { format!("{cell:>width$}  ") }
        });
        padded.collect::<String>().trim_end().to_owned() + "\n"
    }
}
