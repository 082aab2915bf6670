"""Process-wide settings that suit a long-running agent."""

import os
import sys

from floodline_common.heap import keep_freed_memory, share_freed_memory


def tune_process() -> None:
    """Call it before numpy and gRPC are imported."""
    # BLAS would start a thread and a buffer for each core, and the agent multiplies no matrices.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # numpy gives up the interpreter's lock in nearly every call. At the default of 5 ms, a thread that is busy with a
    # log flood would hold up a verdict by that much hundreds of times over.
    sys.setswitchinterval(0.0001)
    # Tables that are mapped by themselves take memory only as they fill.
    keep_freed_memory(largest=128 << 10)
    share_freed_memory()


def tune_for_running() -> None:
    """Call it once the models and tables are made."""
    # A batch of flows, or the sample of a wide network, takes megabytes.
    keep_freed_memory(largest=4 << 20)
