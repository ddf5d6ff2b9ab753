//! The `file` sink: JSON lines or Parquet, in folders by event time. A record is reported delivered once it is synced.

mod archive;
mod parquet;
mod settings;

use std::collections::BTreeMap;
use std::path::PathBuf;

use archive::Archive;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::SinkContext;
use super::transport::sleep_until;
use crate::gateway::{OutboundRecord, Report};

pub(super) use settings::FileSink;

const FOLDER_VARIABLES: [&str; 6] = ["date", "hour", "gateway", "type", "rule", "key"];
/// The characters to percent-encode. A name without a dot or a slash can't lead out of its folder.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// Two names of this length fit within a file system's limit for one folder name.
const MAX_NAME_BYTES: usize = 90;

/// Percent-encodes a name. A long name is cut short and ends in a hash, so that different names stay apart.
fn folder_name(name: &str) -> String {
    let encoded = utf8_percent_encode(name, ESCAPED).to_string();
    if encoded.len() <= MAX_NAME_BYTES {
        return encoded;
    }
    let kept = encoded[..MAX_NAME_BYTES - 17].trim_end_matches(|last: char| last == '%' || last.is_ascii_hexdigit());
    format!("{kept}~{:016x}", xxhash_rust::xxh3::xxh3_64(name.as_bytes()))
}

fn folder_of(outbound: &OutboundRecord, settings: &FileSink, gateway: &str) -> PathBuf {
    let millis = outbound.record().filed_under().0;
    let time = jiff::Timestamp::from_millisecond(millis).unwrap_or_default();
    let mut folder = String::new();
    // Filling can't fail, because the configuration refuses unknown variables.
    _ = settings.folders.fill(&mut folder, |name| match name {
        "date" => Some(time.strftime("%F").to_string()),
        "hour" => Some(time.strftime("%H").to_string()),
        _ => super::names::variable(name, gateway, outbound).map(folder_name),
    });
    folder.into()
}

/// Appends as many records as there is room for, each to its folder, and returns their number.
fn write_what_fits(archive: &mut Archive, records: &[(PathBuf, OutboundRecord)]) -> std::io::Result<usize> {
    archive.roll_due()?;
    if records.is_empty() {
        return Ok(0);
    }
    let count = archive.make_room(records.iter().map(|(_, outbound)| outbound))?;
    let mut by_folder = BTreeMap::<_, Vec<_>>::new();
    for (folder, outbound) in &records[..count] {
        by_folder.entry(folder).or_default().push(outbound);
    }
    for (folder, records) in &by_folder {
        archive.append(folder, records)?;
    }
    Ok(count)
}

async fn run(mut context: SinkContext, settings: FileSink) {
    let mut retry = context.retry();
    // A failure drops the archive, so the next attempt scans the folder again.
    let mut archive: Option<Archive> = None;
    let mut unwritten: Vec<(PathBuf, OutboundRecord)> = Vec::new();
    context.report(Report::Connected(true)).await;
    loop {
        // An earlier run may have left files to roll.
        let must_open = archive.is_none() && settings.roll_after.is_some();
        if unwritten.is_empty() && !must_open {
            let records = tokio::select! {
                records = context.next_records() => records,
                () = sleep_until(archive.as_ref().and_then(Archive::next_roll)) => Some(Vec::new()),
            };
            let Some(records) = records else { return };
            unwritten.extend(
                records.into_iter().map(|outbound| (folder_of(&outbound, &settings, &context.gateway), outbound)),
            );
        }
        let (open_archive, archive_settings, records) = (archive.take(), settings.clone(), unwritten.clone());
        let is_new = open_archive.is_none();
        let written = tokio::task::spawn_blocking(move || {
            let mut archive = open_archive.map_or_else(|| Archive::open(archive_settings), Ok)?;
            let count = write_what_fits(&mut archive, &records)?;
            Ok((archive, count))
        });
        match written.await.unwrap_or_else(|error| Err(std::io::Error::other(error))) {
            Ok((open_archive, count)) => {
                if is_new {
                    retry.connected(format_args!("writes to {}", settings.path.display()));
                }
                archive = Some(open_archive);
                if let Some((_, last)) = unwritten.drain(..count).next_back() {
                    context.report(Report::Delivered(last.sequence)).await;
                }
            }
            Err(error) => {
                retry
                    .failed(format!("is paused: {}: {error}. Its records wait in the outbox", settings.path.display()))
                    .await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_in_its_folder_and_apart_from_others() {
        assert_eq!(folder_name("../.ssh/Küche 1\0"), "%2E%2E%2F%2Essh%2FK%C3%BCche%201%00");
        let [one, other] = ["1", "2"].map(|end| folder_name(&("/".repeat(255) + end)));
        assert!(one != other && one.len() <= MAX_NAME_BYTES);
    }
}
