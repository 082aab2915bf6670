"""The `floodline-train` program."""

from floodline_common.commands import Program

main = Program(
    "floodline-train",
    __name__,
    "Record, train and evaluate Floodline's models.",
    {
        "lab": "Record and simulate labelled traffic, inside isolated namespaces.",
        "harm": "Hold the severity of recorded lab runs against what a client met.",
        "packets": "Train the two forests.",
        "requests": "Train the forest that judges access logs.",
        "logs": "Fine-tune the log classifier.",
        "posts": "Train the filter for reports of trouble.",
        "forecast": "Train the forecaster, or rerun its experiments.",
        "evaluate": "Write the figures and plots of docs/evaluation.md.",
    },
    extra="train",
)
