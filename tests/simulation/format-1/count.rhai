// Keeps each kind of state. Only a device's first reading sets the timer and sends the message.

fn on_reading(reading) {
    let count = value("count").get() ?? 0;
    if count == 0 {
        set_timer("report", "3m");
        send_after("2m", address(), reading.fields.n);
    }
    value("count").set(count + 1);
    list("values").push(reading.fields.n, "1h");
    map("by parity").set(`${count % 2}`, count);
}

fn on_message(message) {
    value("first").set(message.body);
}

fn on_timer(timer) {
    emit(#{
        count: value("count").get(),
        first: value("first").get(),
        values: list("values").len(),
        entries: map("by parity").len(),
    });
}
