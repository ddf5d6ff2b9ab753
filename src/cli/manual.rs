//! Makes the package's man page and shell completions, and tests that they are current. After a change, run
//! `UPDATE_REFERENCE=1 cargo test --lib manual`.

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::Cli;

const FILES: &str = ".SH FILES
.TP
/etc/tidegate/tidegate.toml, /etc/tidegate/conf.d/*.toml
The configuration.
.TP
/var/lib/tidegate
The state of the service.
.TP
/usr/share/doc/tidegate
The manual, and recipes.
.SH EXIT STATUS
2 for a mistake in the configuration or the arguments, and 1 for any other failure.
";

/// One page, with a section for each command.
fn man_page() -> Vec<u8> {
    fn sections(command: &clap::Command, page: &mut Vec<u8>) {
        for subcommand in command.get_subcommands().filter(|subcommand| subcommand.get_name() != "help") {
            let usage = subcommand.clone().render_usage().to_string().replace("Usage: ", "");
            page.extend(format!(".SS {}\n{}.\n", usage.replace('-', "\\-"), subcommand.get_about().unwrap()).bytes());
            let without_help = subcommand.clone().mut_arg("help", |help| help.hide(true));
            let mut options = Vec::new();
            Man::new(without_help).render_options_section(&mut options).unwrap();
            page.extend(String::from_utf8(options).unwrap().split_once(".SH OPTIONS\n").unwrap_or_default().1.bytes());
            sections(subcommand, page);
        }
    }
    let mut page = Vec::new();
    let mut command = Cli::command();
    command.build();
    let man = Man::new(command.clone()).source("tidegate");
    man.render_title(&mut page)
        .and(man.render_name_section(&mut page))
        .and(man.render_synopsis_section(&mut page))
        .unwrap();
    page.extend(b".SH COMMANDS\n");
    sections(&command, &mut page);
    page.extend(FILES.bytes());
    page
}

fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tidegate", &mut script);
    script
}

#[test]
fn the_man_page_and_the_completions_are_current() {
    let files = [
        ("tidegate.1", man_page()),
        ("completions/tidegate.bash", completions(Shell::Bash)),
        ("completions/tidegate.fish", completions(Shell::Fish)),
        ("completions/_tidegate", completions(Shell::Zsh)),
    ];
    for (file, generated) in files {
        let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("cross/package").join(file);
        if std::env::var_os("UPDATE_REFERENCE").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        assert!(
            std::fs::read(path).unwrap() == generated,
            "run `UPDATE_REFERENCE=1 cargo test --lib manual` to update {file}"
        );
    }
}
