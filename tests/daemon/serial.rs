use std::fs::File;
use std::io::Write;

use rustix::pty::{self, OpenptFlags};

use crate::process::{Daemon, WINDOW};

/// Plugs a pseudo-terminal in, and waits until the daemon has it open for the `nth` time.
fn plug(daemon: &Daemon, nth: usize) -> File {
    let terminal = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&terminal).unwrap();
    std::os::unix::fs::symlink(pty::ptsname(&terminal, Vec::new()).unwrap().to_str().unwrap(), daemon.path("port"))
        .unwrap();
    daemon.wait_for("opening", || (daemon.read("log").matches("9600 baud").count() == nth).then_some(()));
    terminal.into()
}

#[test]
fn a_port_that_is_missing_at_first_and_unplugged_later_gives_every_whole_line() {
    let daemon = Daemon::run(
        &["[[source]]\nname = \"in\"\ntype = \"serial\"\npath = \"./port\"\nformat = \"value\"\n", WINDOW].concat(),
    );
    daemon.logged("can't open ./port");
    let mut port = plug(&daemon, 1);
    port.write_all(b"\r\n1\r\n2\r9").unwrap();
    daemon.expect_total(2, 3.0);
    std::fs::remove_file(daemon.path("port")).unwrap();
    drop(port);
    daemon.logged("cut short");
    let mut port = plug(&daemon, 2);
    port.write_all(b"\n40\n").unwrap();
    daemon.expect_total(3, 43.0);
}
