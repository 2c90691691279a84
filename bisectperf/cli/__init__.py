"""The command line. Only this package prints, exits and handles signals."""

import signal


def main() -> None:
    # Until there are handlers, Ctrl-C would end in a traceback, so signals wait while the rest is imported.
    held = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
    from bisectperf.cli import app

    app.main(held)
