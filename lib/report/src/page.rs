//! The report as one HTML file, with no script and nothing to fetch.

use std::io::{self, Write};

use minijinja::{Environment, UndefinedBehavior, Value, context};

use crate::model::Report;

/// Of each table. The other forms have all.
const MOST_ROWS: usize = 200;

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}

fn thousands(number: f64) -> String {
    let digits = format!("{number:.0}");
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

impl Report {
    pub fn write_html(&self, mut to: impl Write) -> io::Result<()> {
        let mut templates = Environment::new();
        templates.set_undefined_behavior(UndefinedBehavior::Strict);
        templates.set_trim_blocks(true);
        templates.add_filter("duration", duration);
        templates.add_filter("n", thousands);
        templates.add_filter("time", |time: Option<&str>| {
            time.and_then(|it| it.get(..19)).unwrap_or_default().replace('T', " ")
        });
        let (report, css) =
            (Value::from_serialize(self), Value::from_safe_string(include_str!("page.css").into()));
        let last_day = self.period.until - jiff::SignedDuration::from_nanos(1);
        let values = context! { css, last_day, most => MOST_ROWS, ..report };
        // Its name turns escaping on.
        let page = templates.render_named_str("page.html", include_str!("page.html"), values);
        to.write_all(page.map_err(io::Error::other)?.as_bytes())
    }
}
