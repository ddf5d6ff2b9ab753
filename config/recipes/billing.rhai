// The mean power of a window, from its energy.
fn demand(window) {
    #{ kw: window.fields["kwh.interpolated_increase"] * ms("1h") / (window.end - window.start) }
}

fn on_reading(window) {
    emit(demand(window));
}

// A sudden load is in doubt for a few readings, and then revises its quarter upwards. The next window would refuse a
// revision, but a maximum can take both figures. So the new one goes through a message, and comes out as a new record.
fn on_revision(window) {
    send(#{ function: "billing-demand", id: window.device }, demand(window));
}

fn on_message(message) {
    emit(message.body);
}
