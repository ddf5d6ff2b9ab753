// Forwards both coordinates when either has moved, and now and then when neither has.
fn on_reading(reading) {
    let now = #{ lat: reading.fields.lat, lon: reading.fields.lon };
    if now.lat == () || now.lon == () {
        return;
    }
    let sent = value("sent").get();
    if sent == () || abs(now.lat - sent.lat) >= params.degrees || abs(now.lon - sent.lon) >= params.degrees {
        value("sent").set(now, params.every);
        emit(now);
    }
}
