//! `tidegate demo`: the real daemon, fed by simulated devices over a loopback port and a pseudo-terminal.

mod devices;

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};

use devices::Sensor;
use rustix::fs::OFlags;
use rustix::pty::{self, OpenptFlags};

use crate::daemon::{self, DaemonError};
use crate::plan::Protocol;
use crate::time::Span;

const STORY: &str = "\
Four simulated devices report twice a second, and the gateway sums each up in windows of 5 s.
  north   publishes over MQTT 5
  south   publishes over MQTT 3.1.1, with a clock that is 7 minutes behind
  shed    falls silent after 4 s, and is back at 20 s
  boiler  prints CSV to a serial port
Ctrl-C stops the demo.
";

const NORTH: Sensor = Sensor { name: "north", typical: 21.0, skew: Span::ZERO, silent: (0, 0) };
const SOUTH: Sensor = Sensor { name: "south", typical: 24.0, skew: Span(-7 * Span::MINUTE.0), ..NORTH };
const SHED: Sensor = Sensor { name: "shed", typical: 12.0, silent: (4, 20), ..NORTH };
const BOILER: Sensor = Sensor { name: "boiler", typical: 63.0, ..NORTH };

pub fn run() -> Result<(), DaemonError> {
    let state = tempfile::Builder::new().prefix("tidegate-demo-").tempdir()?;
    let listen = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let (terminal, port) = pseudo_terminal()?;
    let configuration = include_str!("tidegate.toml").replace("@LISTEN@", &listen.to_string()).replace("@PORT@", &port);
    let mut plan = crate::config::parse(&configuration).map_err(io::Error::other)?;
    plan.gateway.state_dir = Some(state.path().into());

    _ = writeln!(io::stderr(), "{STORY}");
    let devices = async move {
        let north = NORTH.publish_to(listen, Protocol::V5);
        tokio::join!(
            north,
            SOUTH.publish_to(listen, Protocol::V311),
            SHED.publish_to(listen, Protocol::V5),
            BOILER.print_to(terminal)
        );
    };
    match daemon::run(&plan, devices) {
        // Whoever read the output has seen enough.
        Err(DaemonError::SinkGone) => Ok(()),
        outcome => outcome,
    }
}

/// The device's end, and the path of the port.
fn pseudo_terminal() -> io::Result<(File, String)> {
    let terminal = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::grantpt(&terminal)?;
    pty::unlockpt(&terminal)?;
    rustix::fs::fcntl_setfl(&terminal, OFlags::NONBLOCK)?;
    let port = pty::ptsname(&terminal, Vec::new())?.to_string_lossy().into_owned();
    Ok((terminal.into(), port))
}
