//! `tidegate demo`: the real daemon, fed by simulated devices over a loopback port and a pseudo-terminal, with a
//! simulated cloud behind it.

mod cloud;
mod devices;

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use devices::{Quirk, Sensor};
use rustix::fs::OFlags;
use rustix::pty::{self, OpenptFlags};

use crate::connector::mqtt::Protocol;
use crate::daemon::{self, DaemonError};
use crate::model::time::Span;

const DEFAULT_STATUS_PORT: u16 = 9464;
/// The outages and the overheating repeat after this many seconds.
const ROUND: u64 = 120;

const NORTH: Sensor = Sensor { name: "north", typical: 21.0, quirk: Quirk::Reboot(24) };
const SOUTH: Sensor = Sensor { name: "south", typical: 24.0, quirk: Quirk::Clock(Span(-7 * Span::MINUTE.0), 0.0) };
const POND: Sensor = Sensor { name: "pond", typical: 9.0, quirk: Quirk::Clock(Span::ZERO, 0.008) };
const SHED: Sensor = Sensor { name: "shed", typical: 12.0, quirk: Quirk::Offline(4, 16) };
const BOILER: Sensor = Sensor { name: "boiler", typical: 63.0, quirk: Quirk::Fever(40, 50) };

const CAST: &str = "\
Five simulated devices report twice a second, and the gateway sums each up in windows of 5 s.
The query `swing` gives a row for a device whose temperature moves by over 2 degrees in 15 s.
  north, shed  publish over MQTT 5
  south        publishes over MQTT 3.1.1, with a clock that is 7 minutes behind
  pond         has a clock that runs fast
  boiler       prints CSV to a serial port, and now and then a line that is no reading";

const STORY: [(u64, &str); 5] = [
    (4, "The shed loses its connection, and keeps its readings."),
    (16, "The shed is back, and reports the present. Its windows close without the readings that it kept."),
    (20, "The shed uploads its backlog. The windows that it belongs to are sent again, as `late` ones."),
    (24, "North reboots, and its clock says 1970. Its readings are held until that is clear, and then corrected."),
    (40, "The boiler overheats. The alarm comes once that has lasted for 3 s."),
];

fn narrate(line: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "\n>>> {line}\n");
}

async fn tell_story() {
    let began = tokio::time::Instant::now();
    for (second, line) in STORY {
        tokio::time::sleep_until(began + Duration::from_secs(second)).await;
        narrate(line);
    }
}

pub fn run() -> Result<(), DaemonError> {
    let folder = tempfile::Builder::new().prefix("tidegate-demo-").tempdir()?;
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let cloud = bind(0)?;
    let devices = bind(0)?;
    let status = bind(DEFAULT_STATUS_PORT).or_else(|_| bind(0))?;
    let listen = devices.local_addr()?;
    let page = status.local_addr()?;
    let (terminal, port) = pseudo_terminal()?;
    // These two were bound only to find free ports, which the daemon binds again.
    drop((devices, status));
    let placeholders = [
        ("@LISTEN@", listen.to_string()),
        ("@STATUS@", page.to_string()),
        ("@CLOUD@", cloud.local_addr()?.to_string()),
        ("@PORT@", port),
    ];
    let file = folder.path().join("tidegate.toml");
    let mut text = include_str!("tidegate.toml").to_owned();
    for (placeholder, value) in &placeholders {
        text = text.replace(placeholder, value);
    }
    std::fs::write(&file, text)?;
    let plan = crate::config::load(&file).map_err(io::Error::other)?;

    let look = format!("Open http://{page}/, or try `tidegate status --config {}`.", file.display());
    _ = writeln!(io::stderr(), "{CAST}\n{look}\nCtrl-C stops the demo.\n");
    let simulation = async move {
        let [north, shed, pond] = [NORTH, SHED, POND].map(|sensor| sensor.publish_to(listen, Protocol::V5));
        let south = SOUTH.publish_to(listen, Protocol::V311);
        _ = tokio::join!(north, shed, pond, south, BOILER.print_to(terminal), cloud::serve(cloud), tell_story());
    };
    match daemon::run(&plan, Some(&file), simulation) {
        // Whoever read the output has seen enough.
        Err(DaemonError::SinkGone) => Ok(()),
        outcome => outcome,
    }
}

/// Opens a pseudo-terminal. Returns the device's end, and the path of the port that the gateway opens.
fn pseudo_terminal() -> io::Result<(File, String)> {
    let terminal = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::grantpt(&terminal)?;
    pty::unlockpt(&terminal)?;
    rustix::fs::fcntl_setfl(&terminal, OFlags::NONBLOCK)?;
    let port = pty::ptsname(&terminal, Vec::new())?.to_string_lossy().into_owned();
    Ok((terminal.into(), port))
}
