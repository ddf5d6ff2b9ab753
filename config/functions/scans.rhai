// One instance for each scanner.

fn on_reading(reading) {
    send(address("stock", reading.fields.item), #{ change: reading.fields.change });
}

// The item's answer, if there was not enough of it.
fn on_message(message) {
    alarm(#{ state: "refused", item: message.from.id, available: message.body.available });
}
