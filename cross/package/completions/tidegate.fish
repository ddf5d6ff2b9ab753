# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_tidegate_global_optspecs
    string join \n h/help V/version
end

function __fish_tidegate_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_tidegate_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_tidegate_using_subcommand
    set -l cmd (__fish_tidegate_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c tidegate -n "__fish_tidegate_needs_command" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_needs_command" -s V -l version -d 'Print version'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "demo" -d 'Run the daemon with simulated devices; needs no broker, hardware or configuration'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "run" -d 'Run the daemon'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "check" -d 'Validate a configuration'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "hash-password" -d 'Print the hash of a password, for a user of the listener'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "replay" -d 'Run a capture or a file of readings through a configuration, on virtual time'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "reload" -d 'Make the running daemon read its configuration again'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "status" -d 'Show the sources and sinks, where the readings went, the backlog and the disk'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "devices" -d 'Show devices and their clocks'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "state" -d 'Show the open windows, the state and the timers of one key'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "tail" -d 'Show the recent rejections, and then readings, records and rejections as they happen'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "capture" -d 'Write the daemon\'s input to a file that `replay` takes, until Ctrl-C'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "outbox" -d 'Show the records that wait or were set aside; export, retry or drop them'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "history" -d 'Print or export the readings that the gateway has kept'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "query" -d 'Run SQL over the readings that the gateway has kept'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "backfill" -d 'Work out a window rule\'s past windows from the history, and send them in the place of what upstream has'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "backup" -d 'Write a copy of the running daemon\'s state, backlog and history to one file'
complete -c tidegate -n "__fish_tidegate_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c tidegate -n "__fish_tidegate_using_subcommand demo" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand run" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand run" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand check" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand check" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand hash-password" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand replay" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand replay" -l raw -d 'INPUT is a plain file of this source\'s lines, not a capture' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand replay" -l sink -d 'Print the messages that this sink would send, in place of the records' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand replay" -l readings -d 'Also print each reading as it is given its time'
complete -c tidegate -n "__fish_tidegate_using_subcommand replay" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand reload" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand reload" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand status" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand status" -l json -d 'Print JSON, one line for each item'
complete -c tidegate -n "__fish_tidegate_using_subcommand status" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand devices" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand devices" -l search -d 'Only those with this in their names' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand devices" -l source -d 'Only those of this source' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand devices" -l sort -d 'Put the worst first, by this' -r -f -a "name\t''
skew\t''
drift\t''
heard\t''
held\t''
late\t''
outliers\t''
rejected\t''"
complete -c tidegate -n "__fish_tidegate_using_subcommand devices" -l limit -d 'Show at most this many devices' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand devices" -l json -d 'Print JSON, one line for each item'
complete -c tidegate -n "__fish_tidegate_using_subcommand devices" -l all -d 'Show every device, by source and name'
complete -c tidegate -n "__fish_tidegate_using_subcommand devices" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand state" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand state" -l json -d 'Print JSON, one line for each item'
complete -c tidegate -n "__fish_tidegate_using_subcommand state" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand tail" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand tail" -l source -d 'Only those of this source' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand tail" -l device -d 'Only those of this device or group' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand tail" -l type -d 'Only these types of record' -r -f -a "window\t''
row\t''
event\t''
data\t''
late\t''
outlier\t''
reading\t''
rejected\t''
health\t''"
complete -c tidegate -n "__fish_tidegate_using_subcommand tail" -l json -d 'Print JSON, one line for each item'
complete -c tidegate -n "__fish_tidegate_using_subcommand tail" -l recent -d 'Stop after the recent rejections'
complete -c tidegate -n "__fish_tidegate_using_subcommand tail" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand capture" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand capture" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and not __fish_seen_subcommand_from export retry drop help" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and not __fish_seen_subcommand_from export retry drop help" -l json -d 'Print JSON, one line for each item'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and not __fish_seen_subcommand_from export retry drop help" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and not __fish_seen_subcommand_from export retry drop help" -f -a "export" -d 'Print a sink\'s waiting records, as JSON lines'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and not __fish_seen_subcommand_from export retry drop help" -f -a "retry" -d 'Queue a sink\'s set-aside records again'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and not __fish_seen_subcommand_from export retry drop help" -f -a "drop" -d 'Delete a sink\'s waiting records for good'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and not __fish_seen_subcommand_from export retry drop help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from export" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from export" -l set-aside -d 'Those that were set aside, and not those that wait'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from export" -l json -d 'Print JSON, one line for each item'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from export" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from retry" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from retry" -l json -d 'Print JSON, one line for each item'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from retry" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from drop" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from drop" -l set-aside -d 'Those that were set aside, and not those that wait'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from drop" -l yes -d 'Don\'t ask'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from drop" -l json -d 'Print JSON, one line for each item'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from drop" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from help" -f -a "export" -d 'Print a sink\'s waiting records, as JSON lines'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from help" -f -a "retry" -d 'Queue a sink\'s set-aside records again'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from help" -f -a "drop" -d 'Delete a sink\'s waiting records for good'
complete -c tidegate -n "__fish_tidegate_using_subcommand outbox; and __fish_seen_subcommand_from help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c tidegate -n "__fish_tidegate_using_subcommand history" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand history" -l source -d 'Only those of this source' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand history" -l device -d 'Only those of this device' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand history" -l from -d 'From this date, time or age on, such as 2026-03-01, "2026-03-01 14:30" or 2d' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand history" -l to -d 'Up to, but not including, this date, time or age' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand history" -l format -d 'JSON lines, or a table with a column for each field [default: as the file\'s name ends, or else json]' -r -f -a "json\t''
csv\t''
parquet\t''"
complete -c tidegate -n "__fish_tidegate_using_subcommand history" -s o -l output -d 'Write a new file, and not to standard output' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand history" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand query" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand query" -l from -d 'Take the readings from this date, time or age on, such as 2026-03-01, "2026-03-01 14:30" or 2d' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand query" -l to -d 'Take them up to, but not including, this date, time or age' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand query" -l zone -d 'The time zone of days, dates and the printed times [default: the machine\'s]' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand query" -l hold -d 'How long a value holds at most, for TIME_WEIGHTED_MEAN, INTEGRAL and COVERAGE' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand query" -l format -d 'How to print the rows' -r -f -a "table\t''
json\t''
csv\t''"
complete -c tidegate -n "__fish_tidegate_using_subcommand query" -l json -d 'The same as --format json'
complete -c tidegate -n "__fish_tidegate_using_subcommand query" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand backfill" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand backfill" -l from -d 'From this date, time or age on, such as 2026-03-01, "2026-03-01 14:30" or 2d' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand backfill" -l to -d 'Up to this date, time or age' -r
complete -c tidegate -n "__fish_tidegate_using_subcommand backfill" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand backup" -s c -l config -d 'The configuration' -r -F
complete -c tidegate -n "__fish_tidegate_using_subcommand backup" -s h -l help -d 'Print help'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "demo" -d 'Run the daemon with simulated devices; needs no broker, hardware or configuration'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "run" -d 'Run the daemon'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "check" -d 'Validate a configuration'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "hash-password" -d 'Print the hash of a password, for a user of the listener'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "replay" -d 'Run a capture or a file of readings through a configuration, on virtual time'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "reload" -d 'Make the running daemon read its configuration again'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "status" -d 'Show the sources and sinks, where the readings went, the backlog and the disk'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "devices" -d 'Show devices and their clocks'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "state" -d 'Show the open windows, the state and the timers of one key'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "tail" -d 'Show the recent rejections, and then readings, records and rejections as they happen'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "capture" -d 'Write the daemon\'s input to a file that `replay` takes, until Ctrl-C'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "outbox" -d 'Show the records that wait or were set aside; export, retry or drop them'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "history" -d 'Print or export the readings that the gateway has kept'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "query" -d 'Run SQL over the readings that the gateway has kept'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "backfill" -d 'Work out a window rule\'s past windows from the history, and send them in the place of what upstream has'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "backup" -d 'Write a copy of the running daemon\'s state, backlog and history to one file'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and not __fish_seen_subcommand_from demo run check hash-password replay reload status devices state tail capture outbox history query backfill backup help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and __fish_seen_subcommand_from outbox" -f -a "export" -d 'Print a sink\'s waiting records, as JSON lines'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and __fish_seen_subcommand_from outbox" -f -a "retry" -d 'Queue a sink\'s set-aside records again'
complete -c tidegate -n "__fish_tidegate_using_subcommand help; and __fish_seen_subcommand_from outbox" -f -a "drop" -d 'Delete a sink\'s waiting records for good'
