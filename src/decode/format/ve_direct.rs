//! The `ve_direct` format: Victron's text protocol. A block is one reading, or none if its checksum is wrong.

use super::{Each, Format, FormatSettings, FormatSetup, NoKeys, Parser};
use crate::decode::Framing;
use crate::decode::fields::Fields;
use crate::decode::raw_value::Written;
use crate::model::checksum::Checksum;
use crate::settings;

const LAST_LABEL: &[u8] = b"\r\nChecksum\t";
/// These name the product, and are no measurements.
const IDENTITY: [&str; 5] = ["PID", "FW", "FWE", "SER#", "BMV"];

#[derive(PartialEq)]
pub(super) struct VeDirect;

impl FormatSettings for VeDirect {
    const NAME: &'static str = "ve_direct";
    type Keys = NoKeys;

    fn compile(_: NoKeys, _: &mut FormatSetup) -> settings::Result<Self> {
        Ok(VeDirect)
    }
}

impl Format for VeDirect {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(VeDirect)
    }

    fn own_framing(&self) -> Option<Framing> {
        Some(Framing::VeDirect)
    }

    /// The checksum can be any byte.
    fn reads_any_bytes(&self) -> bool {
        true
    }
}

/// Takes the first block off `rest`, without the messages of the HEX protocol, which may interrupt it anywhere.
fn take_block(rest: &mut &[u8]) -> Vec<u8> {
    let mut block = Vec::new();
    while let Some((&byte, after)) = rest.split_first() {
        *rest = after;
        if block.ends_with(LAST_LABEL) {
            block.push(byte);
            break;
        }
        let digits = if byte == b':' { after.iter().take_while(|digit| digit.is_ascii_hexdigit()).count() } else { 0 };
        match after.get(digits) {
            Some(b'\n') if digits > 0 => *rest = &after[digits + 1..],
            _ => block.push(byte),
        }
    }
    block
}

fn fill<'a>(block: &'a [u8], fields: &mut Fields) -> Result<&'a str, String> {
    let lines = block.split_last().and_then(|(_, before)| before.strip_suffix(LAST_LABEL)?.strip_prefix(b"\r\n"));
    let lines = lines.ok_or("not a whole VE.Direct block, from a line end to its checksum")?;
    // One byte of checksum misses one damaged block in 256, so the form is checked too.
    let is_text = |text: &&str| text.bytes().all(|byte| byte.is_ascii_graphic() || b" \t\r\n".contains(&byte));
    let text = str::from_utf8(lines).ok().filter(is_text).filter(|_| Checksum::Sum8.of(block) == 0);
    let text = text.ok_or("the block's checksum is wrong")?;
    let pairs =
        text.split("\r\n").map(|line| line.split_once('\t').filter(|(_, value)| !value.contains(['\t', '\r', '\n'])));
    let pairs = pairs.collect::<Option<Vec<_>>>().ok_or("a line of the block is no label and value")?;
    fields.clear();
    for (label, value) in pairs.iter().filter(|(label, _)| IDENTITY.contains(label)) {
        fields.push_written(label, value, Written::Quoted);
    }
    fields.close_envelope();
    for (label, value) in pairs.iter().filter(|(label, _)| !IDENTITY.contains(label)) {
        match value.strip_prefix("0x").map(|digits| i64::from_str_radix(digits, 16)) {
            Some(Ok(bits)) => fields.push(label, &bits.to_string()),
            _ => fields.push(label, if *value == "---" { "" } else { value }),
        }
    }
    Ok(text)
}

impl Parser for VeDirect {
    fn parse(&mut self, mut payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        while !payload.trim_ascii().is_empty() {
            let block = take_block(&mut payload);
            let goes_on = match fill(&block, fields) {
                Ok(text) => each(Some(text), Ok(fields)),
                Err(reason) => each(Some(&String::from_utf8_lossy(&block)), Err(reason)),
            };
            if !goes_on {
                break;
            }
        }
        Ok(())
    }
}
