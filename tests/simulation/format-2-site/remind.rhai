// Each reading replaces a named message, and a device's first one also sends a message without a name.

fn on_reading(reading) {
    if value("seen").get() == () {
        value("seen").set(true);
        send_after(params.after, address(), #{ first: reading.fields.n });
    }
    send_after(params.after, address(), #{ last: reading.fields.n }, "last");
}

fn on_message(message) {
    emit(message.body);
}
