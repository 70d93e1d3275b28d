"""Ctrl-C at a chosen line."""

import itertools
import linecache
import signal
import sys


def interrupted(call, line, *sources):
    """Whether a SIGINT came at that line, among those run in files whose paths have a `source`."""
    lines = itertools.count()

    def trace(frame, event, argument):
        path = frame.f_code.co_filename
        if not any(source in path.replace("\\", "/") for source in sources):
            return None
        # The line of a `with` comes again just before its exit, where Python takes no signal.
        text = linecache.getline(path, frame.f_lineno).lstrip()
        if event == "line" and not text.startswith("with ") and next(lines) == line:
            signal.raise_signal(signal.SIGINT)
        return trace

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    tracer, hook = sys.gettrace(), sys.unraisablehook
    sys.unraisablehook = lambda report: report.exc_type is KeyboardInterrupt or hook(report)
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(tracer)
        sys.unraisablehook = hook
        signal.signal(signal.SIGINT, handler)
    return next(lines) > line  # Python drops an exception in a destructor
