// The mean power of a window, from its energy.
fn demand(window) {
    #{ kw: window.fields["kwh.interpolated_increase"] * ms("1h") / (window.end - window.start) }
}

fn on_reading(window) {
    emit(demand(window));
}

// A backlog, or a sudden load that was in doubt, revises its quarter.
fn on_revision(window) {
    emit(demand(window));
}
