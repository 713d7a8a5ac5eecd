//! The report as one HTML file, with no script and nothing to fetch.

use std::io::Write;

use minijinja::{Environment, UndefinedBehavior, Value, context};

use crate::model::Report;
use crate::period::duration;

/// The page cuts each table off here. The JSON and the CSV have all rows.
const MOST_ROWS: usize = 200;

fn thousands(number: f64) -> String {
    let digits = format!("{number:.0}");
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

impl Report {
    pub fn write_html(&self, mut to: impl Write) -> anyhow::Result<()> {
        let mut templates = Environment::new();
        templates.set_undefined_behavior(UndefinedBehavior::Strict);
        templates.set_trim_blocks(true);
        templates.add_filter("duration", duration);
        templates.add_filter("n", thousands);
        let noun = |count: u64, noun: &str| format!("{noun}{}", if count == 1 { "" } else { "s" });
        templates.add_filter("noun", noun);
        templates.add_filter("time", |time: Option<&str>| {
            time.and_then(|it| it.get(..19)).unwrap_or_default().replace('T', " ")
        });
        let css = Value::from_safe_string(include_str!("page.css").into());
        let last_day = self.period.until - jiff::SignedDuration::from_nanos(1);
        let values = context! { css, last_day, most => MOST_ROWS, ..Value::from_serialize(self) };
        // minijinja escapes HTML because the name ends in .html.
        let page = templates.render_named_str("page.html", include_str!("page.html"), values)?;
        Ok(to.write_all(page.as_bytes())?)
    }
}
