//! The lines that a terminal shows, and redraws, while an apply runs.

use std::time::Duration;

use console::{Alignment, pad_str, style, truncate_str};

use super::run::{Host, Run, Status, seconds};

const BAR_WIDTH: usize = 24;
const STEP_WIDTH: usize = 22;

/// One line for each host that fits, failures and running ones first, and the progress under them.
pub fn frame(run: &Run, is_stopping: bool, rows: usize, columns: usize) -> Vec<String> {
    let now = run.started.elapsed();
    let is_shown = |host: &Host| host.has_provisioner || host.status != Status::Done;
    let mut hosts: Vec<(&String, &Host)> =
        run.in_order().into_iter().filter(|(_, host)| is_shown(host)).collect();
    // The last row stays free for the cursor.
    let (room, all) = (rows.saturating_sub(3).max(1), hosts.len());
    if all > room {
        hosts.sort_by_key(|(_, host)| host.status);
        hosts.truncate(room);
    }
    let width = hosts
        .iter()
        .map(|(address, _)| console::measure_text_width(address))
        .max()
        .unwrap_or(0)
        .min(columns / 2);
    let mut lines: Vec<String> =
        hosts.iter().map(|(address, host)| host_line(address, host, width, now)).collect();
    lines.extend((all > room).then(|| style(format!("  and {} more", all - room)).dim().to_string()));

    let (done, failed) = (run.count(Status::Done), run.count(Status::Failed));
    let total = run.planned.max(run.hosts.len()).max(1);
    let filled = BAR_WIDTH * (done + failed) / total;
    let bar = format!("{}{}", "█".repeat(filled), style("░".repeat(BAR_WIDTH - filled)).dim());
    let failed =
        if failed > 0 { style(format!(", {failed} failed")).red().to_string() } else { String::new() };
    let stopping = if is_stopping { "  stopping..." } else { "" };
    lines.push(format!(
        "{bar} {done} of {total} done, {} running{failed}  {}{stopping}",
        run.count(Status::Running),
        seconds(now)
    ));
    lines.iter().map(|line| truncate_str(line, columns.saturating_sub(1), "…").into_owned()).collect()
}

fn host_line(address: &str, host: &Host, width: usize, now: Duration) -> String {
    let (mark, step) = match host.status {
        Status::Running => (style("•").cyan(), host.step()),
        Status::Done => (style("✓").green(), "done"),
        Status::Failed => (style("✗").red(), host.step()),
    };
    // The end of an address is what tells instances apart.
    let cut =
        address.char_indices().rev().nth(width.saturating_sub(2)).filter(|_| address.chars().count() > width);
    let address = cut.map_or(address.to_owned(), |(start, _)| format!("…{}", &address[start..]));
    let pad = |text: &str, width| pad_str(text, width, Alignment::Left, Some("…")).into_owned();
    let last_line = if host.status == Status::Done {
        ""
    } else {
        &host.last_line[..host.last_line.floor_char_boundary(1000)]
    };
    let last_line = style(last_line.replace(['\t', '\n'], " ")).dim();
    format!(
        "{mark} {}  {}  {:>6}  {last_line}",
        pad(&address, width),
        pad(step, STEP_WIDTH),
        seconds(host.elapsed(now))
    )
}
