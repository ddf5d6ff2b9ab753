// The service answers with an array that has one verdict for each reading.
fn on_message(message) {
    for (reading, at) in message.body.record.data.readings {
        emit(#{ measured: reading.time, fields: reading.fields, verdict: message.body.reply[at] });
    }
}
