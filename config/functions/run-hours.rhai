// Readings may overtake each other, so each waits under its time until the watermark has passed it.

// A motor that was not heard for this long is not taken to have run all the while.
const LONGEST_GAP = ms("15m");

fn on_reading(reading) {
    map("waiting").set(reading.time, reading.fields.running == true);
    set_event_timer(reading.time, reading.time);
}

fn on_timer(timer) {
    let is_running = map("waiting").get(timer.name);
    map("waiting").remove(timer.name);

    let motor = value("motor").get() ?? #{ time: timer.time, is_running: false, total: 0 };
    let gap = timer.time - motor.time;
    // A small step back is a late reading, whose time has been counted. A large one is a clock that was set back.
    if gap < 0 && -gap <= LONGEST_GAP {
        return;
    }
    let total = motor.total;
    if motor.is_running && gap > 0 && gap <= LONGEST_GAP {
        total += gap;
    }
    value("motor").set(#{ time: timer.time, is_running: is_running, total: total });

    let hours = total / ms("1h");
    if motor.is_running && !is_running {
        emit(#{ hours: hours });
    }
    let interval = ms(params.service_every);
    if floor(total / interval) > floor(motor.total / interval) {
        alarm(#{ state: "service_due", hours: hours });
    }
}
