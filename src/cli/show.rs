//! The commands that show how things stand: `status`, `devices` and `state`.

use std::io::{self, BufWriter, Write};

use super::table::{Table, or_dash};
use super::{CliError, ClientArgs};
use crate::connector::sink::encode::text::describe;
use crate::connector::task::LastError;
use crate::daemon::admin::control::Request;
use crate::daemon::admin::control::devices::MAX_SORTED;
use crate::daemon::event_loop::status::{ConnectorState, HistoryStatus, Stage, Status};
use crate::engine::{DeviceView, StateItem, TimeFrom};
use crate::model::time::{Span, Wall};
use crate::util::readable::{self, size, span, time};
use crate::util::{clock, escape};

pub(super) fn ago(then: Wall) -> String {
    format!("{} ago", span((clock::wall() - then).max(Span::ZERO)))
}

fn stage_cells(stage: &Stage, state: ConnectorState) -> [String; 4] {
    let state = match state {
        ConnectorState::Up => "up",
        ConnectorState::Down => "DOWN",
        ConnectorState::Untried => "untried",
    };
    [stage.name.clone(), stage.kind.clone(), state.into(), format!("{}/s", readable::rate(stage.per_second))]
}

fn error_cell(error: &Option<LastError>) -> String {
    or_dash(error.as_ref().map(|error| format!("{}: {}", ago(error.at), error.message)))
}

pub(super) fn status(args: &ClientArgs) -> Result<(), CliError> {
    let Some(mut client) = args.unless_json(&Request::Status)? else { return Ok(()) };
    let Some(status) = client.next::<Status>()? else { return Ok(()) };
    let out = &mut io::stdout().lock();
    print_overview(&status, out)?;
    for damage in &status.damage {
        writeln!(out, "damage   {}: {}\n", time(damage.at.0), escape::for_terminal(&damage.to_string()))?;
    }
    for notice in &status.notices {
        writeln!(out, "warning  {}\n", escape::for_terminal(&notice.to_string()))?;
    }
    Ok(print_tables(&status, out)?)
}

fn print_overview(status: &Status, out: &mut impl Write) -> io::Result<()> {
    let Status { gateway, version, outbox, disk, .. } = status;
    writeln!(out, "{}: tidegate {version}, running for {}", escape::for_terminal(gateway), span(status.uptime_ms))?;
    writeln!(out, "intake   {}", status.paused.as_ref().map_or("open".into(), |why| format!("PAUSED: {why}")))?;
    writeln!(out, "clock    {}, {}", if status.clock_set { "set" } else { "NOT SET" }, time(status.now.0))?;
    let oldest = outbox.backlog.oldest.map(|oldest| format!(", the oldest from {}", ago(oldest))).unwrap_or_default();
    let full = outbox.full_in_ms.map(|wait| format!(", full in about {}", span(wait))).unwrap_or_default();
    writeln!(out, "backlog  {} of {}{oldest}{full}", size(outbox.backlog.bytes), size(outbox.limit))?;
    match &status.history {
        Some(HistoryStatus { since: Some(since), readings, bytes, max_bytes, is_revising }) => writeln!(
            out,
            "history  {} that came since {} ({}), {} of {}{}",
            readable::count(*readings, "reading"),
            time(since.0),
            ago(*since),
            size(*bytes),
            size(*max_bytes),
            if *is_revising { ", revising" } else { "" }
        )?,
        Some(_) => writeln!(out, "history  empty")?,
        None if status.paused.is_none() => writeln!(out, "history  off")?,
        None => {}
    }
    let wear = match disk.written_bytes_per_day {
        Some(bytes) => format!("{} a day", size(bytes)),
        None => format!("{} so far", size(disk.written_bytes)),
    };
    let free = or_dash(disk.free_bytes.map(size));
    writeln!(out, "disk     state {}, {} free, writes {wear}\n", size(disk.state_bytes), free)
}

fn print_tables(status: &Status, out: &mut impl Write) -> io::Result<()> {
    let mut sources = Table::new(["source", "type", "state", ">rate", "last error"]);
    for source in &status.sources {
        sources.add(stage_cells(&source.stage, source.state).into_iter().chain([error_cell(&source.last_error)]));
    }
    let mut sinks =
        Table::new(["sink", "type", "state", ">rate", ">delivered", ">set aside", ">stale", ">backlog", "last error"]);
    for sink in &status.sinks {
        let counts = [
            sink.progress.delivered.to_string(),
            sink.progress.set_aside.to_string(),
            sink.progress.stale.to_string(),
            size(sink.backlog.bytes),
        ];
        sinks.add(stage_cells(&sink.stage, sink.state).into_iter().chain(counts).chain([error_cell(&sink.last_error)]));
    }
    for mut table in [sources, sinks] {
        table.print(out)?;
        writeln!(out)?;
    }
    let sources = status.sources.iter().filter_map(|source| Some((source.stage.name.as_str(), source.readings?)));
    let rules = status.rules.iter().filter_map(|rule| Some((rule.stage.name.as_str(), rule.readings?)));
    Table::of_counters(sources, rules).print(out)
}

const DEVICE_COLUMNS: [&str; 15] = [
    "device",
    "source",
    ">heard",
    "time",
    ">skew",
    ">drift",
    "watermark",
    ">epoch",
    ">held",
    ">late",
    ">outliers",
    ">rejected",
    ">glitches",
    ">restarts",
    ">replaced",
];

fn device_cells(device: &DeviceView) -> [String; 15] {
    let time_from = match device.time_from {
        Some(TimeFrom::Own) => "own",
        Some(TimeFrom::Corrected) => "corrected",
        Some(TimeFrom::Arrival) => "arrival",
        Some(TimeFrom::NeverSet) => "NEVER SET",
        None => "-",
    };
    [
        device.device.clone(),
        device.source.clone(),
        ago(device.heard),
        time_from.into(),
        or_dash(device.skew_ms.map(|skew| format!("{}{}", if skew > Span::ZERO { "+" } else { "" }, span(skew)))),
        // Adding zero turns -0 into +0.
        or_dash(device.drift_ppm.map(|drift| format!("{:+} ppm", drift + 0.0))),
        or_dash(device.watermark.map(|watermark| time(watermark.0))),
        device.epoch.to_string(),
        device.held.to_string(),
        device.counters.late.to_string(),
        device.counters.outliers.to_string(),
        device.counters.rejected.to_string(),
        device.counters.glitches.to_string(),
        device.counters.restarts.to_string(),
        device.counters.meter_changes.to_string(),
    ]
}

pub(super) fn devices(args: &ClientArgs, request: &Request) -> Result<(), CliError> {
    let Some(mut client) = args.unless_json(request)? else { return Ok(()) };
    let mut table = Table::new(DEVICE_COLUMNS);
    let out = &mut BufWriter::new(io::stdout().lock());
    while let Some(device) = client.next()? {
        table.add(device_cells(&device));
        // Only `--all` gives so long a list. It is printed in parts, to bound memory.
        if table.pending_rows() > usize::from(MAX_SORTED) + 1 {
            table.print(out)?;
        }
    }
    table.print(out)?;
    Ok(out.flush()?)
}

pub(super) fn device(args: &ClientArgs, name: &str) -> Result<(), CliError> {
    let found = args.send(&Request::Device(name.into()))?.all::<DeviceView>()?;
    let out = &mut io::stdout().lock();
    if found.is_empty() {
        return Err(
            format!("no device {name:?} is known; `tidegate tail --recent` shows what has been rejected").into()
        );
    }
    for (index, device) in found.iter().enumerate() {
        if args.json {
            writeln!(out, "{}", serde_json::to_string(device).map_err(io::Error::from)?)?;
            continue;
        }
        let labels = device.labels.iter().map(|(name, text)| ("label", format!("{name}={text}")));
        if index > 0 {
            writeln!(out)?;
        }
        for (title, cell) in DEVICE_COLUMNS.into_iter().zip(device_cells(device)).chain(labels) {
            writeln!(out, "{:<10} {}", title.trim_start_matches('>'), escape::for_terminal(&cell))?;
        }
    }
    Ok(())
}

pub(super) fn state(args: &ClientArgs, rule: &str, key: &str) -> Result<(), CliError> {
    let Some(client) = args.unless_json(&Request::State { rule: rule.into(), key: key.into() })? else {
        return Ok(());
    };
    let state_items = client.all::<StateItem>()?;
    let out = &mut io::stdout().lock();
    if state_items.is_empty() {
        writeln!(out, "`{rule}` holds nothing for {key:?}")?;
    }
    // Each `Key` item begins a group, and the items after it belong to that key.
    for group in state_items.chunk_by(|_, next| !matches!(next, StateItem::Key { .. })) {
        let mut windows = Table::new(["window from", "to", ">readings", "so far"]);
        let mut timers = Table::new(["timer", "due", "by"]);
        let mut state = Table::new(["state", "kind", ">lives for", "value"]);
        for item in group {
            match item {
                StateItem::Key { source, key, watermark } => {
                    let source = source.as_ref().map(|source| format!(" of source `{source}`")).unwrap_or_default();
                    let watermark = watermark.map_or("no watermark".into(), |at| format!("watermark {}", time(at.0)));
                    writeln!(out, "`{rule}` at {key:?}{source}: {watermark}")?;
                }
                StateItem::Window { start, end, readings, fields } => {
                    windows.add([time(start.0), time(end.0), readings.to_string(), describe(fields)]);
                }
                StateItem::Timer { name, clock, due } => {
                    timers.add([name.clone(), time(due.0), clock.replace('_', " ")])
                }
                StateItem::State { kind, name, key, value, expires } => {
                    let name = key.as_ref().map_or(name.clone(), |key| format!("{name}[{key:?}]"));
                    state.add([
                        name,
                        kind.clone(),
                        or_dash(expires.map(|at| span(at - clock::wall()))),
                        value.to_string(),
                    ]);
                }
            }
        }
        for mut table in [windows, state, timers].into_iter().filter(|table| table.pending_rows() > 1) {
            writeln!(out)?;
            table.print(out)?;
        }
    }
    Ok(())
}
