// One instance for each item.

fn on_message(message) {
    let before = value("level").get() ?? 0;
    if message.body == "remind" {
        alarm(#{ state: "still_low", level: before });
        return;
    }
    let level = before + message.body.change;
    if level < 0 {
        send(message.from, #{ available: before });
        return;
    }
    value("level").set(level);
    emit(#{ level: level });
    if level >= params.low {
        cancel_send("reminder");
    } else if before >= params.low {
        send_after(params.remind_after, address(), "remind", "reminder");
    }
}
