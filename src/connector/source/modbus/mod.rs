//! The `modbus` source: polls each unit when it is due, and hands the gateway the values of each.

mod bus;
mod register;
mod request;
mod settings;
mod unit;

use std::convert::Infallible;
use std::io;

use bus::Bus;
use tokio::time::{Instant, sleep_until};
use unit::Unit;

use super::SourceContext;
use super::endpoint::{self, Endpoint};

pub(super) use settings::Modbus;

pub(super) async fn run(mut context: SourceContext, settings: Modbus) {
    let mut units = Vec::from_iter(settings.units.iter().map(|profile| Unit::new(profile, &settings)));
    loop {
        let mut connection = endpoint::open(&settings.endpoint, &mut context).await;
        // A response to a request from before the connection was opened may still arrive.
        for unit in &mut units {
            unit.needs_probe = settings.is_rtu;
        }
        let Err(error) = poll(&mut Bus::new(&mut connection, &settings), &mut units, &settings, &context).await;
        endpoint::handle_loss(connection, &settings.endpoint, &error, &mut context).await;
    }
}

async fn poll(
    bus: &mut Bus<'_>,
    units: &mut [Unit<'_>],
    settings: &Modbus,
    context: &SourceContext,
) -> io::Result<Infallible> {
    loop {
        sleep_until(units.iter().map(|unit| unit.next_poll).min().unwrap_or_else(Instant::now)).await;
        // A round polls the responsive units first, and then at most one silent unit: the one that is due soonest.
        units.sort_unstable_by_key(|unit| (unit.misses > 0, (unit.misses > 0).then_some(unit.next_poll), unit.number));
        let responsive_count = units.partition_point(|unit| unit.misses == 0);
        for unit in units.iter_mut().take(responsive_count + 1) {
            if unit.next_poll <= Instant::now() {
                unit.poll(bus, context).await?;
            }
        }
        if matches!(settings.endpoint, Endpoint::Tcp(_)) && units.iter().all(|unit| unit.misses >= 3) {
            for unit in units.iter_mut() {
                unit.misses = 1;
            }
            return Err(io::Error::other("no unit answers"));
        }
    }
}
