"""The `floodline-agent` program. A command imports its work only when it runs, so that its `--help` is quick."""

from floodline_common.commands import Program

main = Program(
    "floodline-agent",
    __name__,
    "Watch this machine's packets and logs, and report to a Floodline collector.",
    {
        "run": "Judge packets, flows and logs, and stream the votes.",
        "enroll": "Join a collector with a token from `floodline agents invite`.",
        "check": "Test this machine's set-up, and say how to mend it.",
        "logs": "Show what the classifier makes of each line of a log.",
    },
    extra="collector",
)
