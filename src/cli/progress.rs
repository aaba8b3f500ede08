//! A line of progress on stderr, if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Draws how much is done, and of what total. Dropping the function erases the line.
pub(super) fn progress_line(label: &'static str) -> impl Fn(u64, u64) {
    let style = ProgressStyle::with_template("{prefix} [{bar:24}] {pos}/{len}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("#-");
    let bar =
        ProgressBar::no_length().with_style(style).with_prefix(label).with_finish(ProgressFinish::AndClear);
    move |done, total| {
        bar.update(|state| {
            state.set_pos(done);
            state.set_len(total);
        });
    }
}
