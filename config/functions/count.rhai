fn on_reading(reading) {
    let count = value("count");
    count.set((count.get() ?? 0) + 1);
    // Setting the timer again replaces it. It runs in gateway time, so silence fires it.
    set_timer("timeout", params.timeout);
}

fn on_timer(timer) {
    report();
}

fn on_expire() {
    report();
}

fn report() {
    emit(#{ count: value("count").get() });
    value("count").clear();
}
