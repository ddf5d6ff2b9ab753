//! Answers `backup`, a piece at a time, so that no reading is held up for more than a moment.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::server::Responder;
use crate::daemon::event_loop::{Answer, DaemonHandle};
use crate::storage::redb::backup::BackupPiece;

/// Each item is a [`BackupPiece`] as CBOR, in Base64.
pub(super) async fn send(handle: &DaemonHandle, replies: &mut Responder) -> Answer<()> {
    let mut backup = handle.change(|daemon| daemon.gateway.begin_backup()).await?;
    loop {
        let piece;
        (piece, backup) =
            handle.ask(move |daemon| Ok((daemon.gateway.next_backup_piece(&mut backup)?, backup))).await?;
        replies.item(BASE64_STANDARD.encode(serde_cbor::to_vec(&piece).map_err(|error| error.to_string())?)).await?;
        if matches!(piece, BackupPiece::End(_)) {
            return Ok(());
        }
        tokio::task::yield_now().await;
    }
}

pub(crate) fn read_piece(item: &str) -> Answer<BackupPiece> {
    let piece = BASE64_STANDARD.decode(item).ok().and_then(|bytes| serde_cbor::from_slice(&bytes).ok());
    piece.ok_or_else(|| "the daemon's answer makes no sense; if it is another version, restart it".into())
}
