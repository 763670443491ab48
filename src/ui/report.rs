//! Writes a run as one HTML page, with no script and nothing to fetch.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anstyle::Effects;
use anyhow::{Context, Result, ensure};
use handlebars::{Handlebars, html_escape};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::run::{Host, Run, Status, seconds};

const PAGE: &str = include_str!("../../templates/report/page.html.hbs");

/// A private file that takes the report's place once it is whole.
pub struct Destination {
    file: NamedTempFile,
    path: PathBuf,
}

impl Destination {
    pub fn new(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        ensure!(
            !path.exists() || path.is_file(),
            "cannot write {}: it is not a regular file",
            path.display()
        );
        let file = NamedTempFile::new_in(path.parent().unwrap_or(&path));
        Ok(Self { file: file.with_context(|| format!("cannot write {}", path.display()))?, path })
    }

    pub fn write(mut self, plan: &str, run: Option<&Run>, error: Option<&anyhow::Error>) -> Result<PathBuf> {
        let length =
            run.and_then(|run| run.hosts.values().filter_map(|host| host.ended).max()).unwrap_or_default();
        let hosts: Vec<Value> = run
            .iter()
            .flat_map(|run| run.failures_first())
            .map(|(address, host)| describe(address, host, length))
            .collect();
        let page = json!({
            "error": error.map(|error| format!("{error:#}")),
            "done": run.map_or(0, |run| run.count(Status::Done)),
            "failed": run.map_or(0, |run| run.count(Status::Failed)),
            "length": seconds(length),
            "diagnostics": run.iter().flat_map(|run| &run.diagnostics).map(|(_, diagnostic)| diagnostic.to_string()).collect::<Vec<_>>(),
            "plan": coloured(plan),
            "hosts": hosts,
        });
        let write = || {
            self.file.write_all(Handlebars::new().render_template(PAGE, &page)?.as_bytes())?;
            anyhow::Ok(self.file.persist(&self.path)?)
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(self.path)
    }
}

fn describe(address: &str, host: &Host, length: Duration) -> Value {
    let percent = |time: Duration| {
        format!("{:.2}", 100.0 * time.div_duration_f64(length.max(Duration::from_millis(1))))
    };
    let ends = host.steps.iter().skip(1).map(|(_, start)| *start).chain([host.ended.unwrap_or(length)]);
    let step = |((label, start), end): (&(String, Duration), Duration)| {
        let took = end.saturating_sub(*start);
        json!({"label": label, "took": seconds(took), "left": percent(*start), "width": percent(took)})
    };
    json!({
        "address": address,
        "failed": host.status == Status::Failed,
        "took": seconds(host.elapsed(length)),
        "steps": host.steps.iter().zip(ends).map(step).collect::<Vec<_>>(),
        "causes": host.causes.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "output": coloured(&host.output),
    })
}

/// Escaped HTML, with one flat span for each stretch of colour.
fn coloured(text: &str) -> String {
    let mut html = String::new();
    for (style, stretch) in anstream::adapter::WinconBytes::new().extract_next(text.as_bytes()) {
        let mut css = String::new();
        for (property, colour) in [("color", style.get_fg_color()), ("background", style.get_bg_color())] {
            if let Some(anstyle::RgbColor(r, g, b)) = colour
                .map(|colour| anstyle_lossy::color_to_rgb(colour, anstyle_lossy::palette::WIN10_CONSOLE))
            {
                write!(css, "{property}:#{r:02x}{g:02x}{b:02x};").expect("a String grows");
            }
        }
        let effects = [
            (Effects::BOLD, "font-weight:bold;"),
            (Effects::DIMMED, "opacity:.7;"),
            (Effects::ITALIC, "font-style:italic;"),
            (Effects::UNDERLINE, "text-decoration:underline;"),
        ];
        css.extend(
            effects
                .into_iter()
                .filter(|(effect, _)| style.get_effects().contains(*effect))
                .map(|(_, rule)| rule),
        );
        if css.is_empty() {
            html += &html_escape(&stretch)
        } else {
            html.extend(["<span style=\"", &css, "\">", &html_escape(&stretch), "</span>"])
        }
    }
    html
}
