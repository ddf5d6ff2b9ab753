//! The formats of messages, and of their stamps. The first byte picks the settings, and that of a message its topic.
#![no_main]

use tidegate::decode::TopicMessage;
use tidegate::engine::Input;
use tidegate::plan::Plan;
use tidegate::time::Span;
use tidegate_fuzz::{SEPARATOR, plans, run};

const SETTINGS: &[&str] = &[
    "format = 'sparkplug_b'",
    "each = 'a.{device}'\nvalues = 'v'",
    "each = ['t', 'v']\ntime = { field = 't', format = 'unix_s', zone = 'Europe/Berlin' }",
    "columns = ['t', 'v']\ntime = { field = 't', format = 'spreadsheet', zone = '+01:00' }",
    "each = 'a'\nfield = '{n}'\nvalues = 'v'",
    "format = 'cbor'\neach = '{device}'",
    "format = 'senml_json'",
    "format = 'senml_cbor'",
    "format = 'csv'\ncolumns = ['t', 'v']\ntime = { field = 't', format = '%b %e %H:%M %Z', zone = 'America/Chicago' }",
    "format = 'pairs'\ncompute = { x = 'i24be(hex(a) ?? base64(b), c)' }",
];
const TOPICS: [&str; 6] = [
    "spBv1.0/g/NBIRTH/n",
    "spBv1.0/g/NDATA/n",
    "spBv1.0/g/NDEATH/n",
    "spBv1.0/g/DBIRTH/n/d",
    "spBv1.0/g/DDATA/n/d",
    "spBv1.0/g/DDEATH/n/d",
];

thread_local! {
    static PLANS: Vec<Plan> = plans("type = 'mqtt_listener'", SETTINGS);
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((choice, data)) = data.split_first() else { return };
    let messages = data.split(|byte| *byte == SEPARATOR).filter_map(<[u8]>::split_first).map(|(topic, payload)| {
        let message = TopicMessage { topic: TOPICS[usize::from(*topic) % TOPICS.len()], payload, retained: false };
        Input::Message { source: 0, message, connected_for: Span::HOUR }
    });
    PLANS.with(|plans| run(&plans[usize::from(*choice) % plans.len()], messages));
});
