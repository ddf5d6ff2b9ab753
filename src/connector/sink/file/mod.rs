//! The `file` sink: JSON lines, in folders by event time. A record is reported delivered once it is synced.

mod archive;
mod settings;

use std::collections::BTreeMap;
use std::path::PathBuf;

use archive::Archive;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::SinkContext;
use crate::gateway::{OutboundRecord, Report};

pub(super) use settings::FileSink;

const FOLDER_VARIABLES: [&str; 6] = ["date", "hour", "gateway", "type", "rule", "key"];
/// Without a dot or a slash, no name leads out of a folder.
const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// Two names of this length fit into one of a file system's.
const LONGEST_NAME: usize = 90;

fn folder_name(name: &str) -> String {
    let encoded = utf8_percent_encode(name, UNSAFE).to_string();
    if encoded.len() <= LONGEST_NAME {
        return encoded;
    }
    let kept = encoded[..LONGEST_NAME - 17].trim_end_matches(|last: char| last == '%' || last.is_ascii_hexdigit());
    format!("{kept}~{:016x}", xxhash_rust::xxh3::xxh3_64(name.as_bytes()))
}

fn folder_of(outbound: &OutboundRecord, settings: &FileSink, gateway: &str) -> PathBuf {
    let millis = outbound.record().filed_under().0;
    let time = jiff::Timestamp::from_millisecond(millis).unwrap_or_default();
    let mut folder = String::new();
    // The configuration has been checked for other variables.
    _ = settings.folders.fill(&mut folder, |name| match name {
        "date" => Some(time.strftime("%F").to_string()),
        "hour" => Some(time.strftime("%H").to_string()),
        _ => super::names::variable(name, gateway, outbound).map(folder_name),
    });
    folder.into()
}

async fn run(mut context: SinkContext, settings: FileSink) {
    let (mut retry, mut archive) = (context.retry(5), None);
    context.report(Report::Connected(true)).await;
    while let Some(records) = context.records.recv().await {
        // An event that is ahead of its turn comes again.
        let mut unwritten: Vec<(PathBuf, OutboundRecord)> = records
            .into_iter()
            .filter(|outbound| !outbound.ahead)
            .map(|outbound| (folder_of(&outbound, &settings, &context.gateway), outbound))
            .collect();
        while !unwritten.is_empty() {
            let (kept, own, records) = (archive.take(), settings.clone(), unwritten.clone());
            let is_new = kept.is_none();
            // After a failure, the folder is looked through anew.
            let written = tokio::task::spawn_blocking(move || {
                let mut archive: Archive = kept.map_or_else(|| Archive::open(own), Ok)?;
                let count = archive.make_room(records.iter().map(|(_, outbound)| outbound))?;
                let mut by_folder = BTreeMap::<_, Vec<_>>::new();
                records[..count]
                    .iter()
                    .for_each(|(folder, outbound)| by_folder.entry(folder).or_default().push(outbound));
                by_folder.iter().try_for_each(|(folder, records)| archive.append(folder, records))?;
                Ok((archive, count))
            });
            match written.await.unwrap_or_else(|error| Err(std::io::Error::other(error))) {
                Ok((kept, count)) => {
                    if is_new {
                        retry.connected(format_args!("writes to {}", settings.path.display()));
                    }
                    archive = Some(kept);
                    context.report_delivered(unwritten[..count].iter().map(|(_, outbound)| outbound)).await;
                    unwritten.drain(..count);
                }
                Err(error) => {
                    retry
                        .failed(format!(
                            "is paused: {}: {error}. Its records wait in the outbox",
                            settings.path.display()
                        ))
                        .await
                }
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
        assert!(one != other && one.len() <= LONGEST_NAME);
    }
}
