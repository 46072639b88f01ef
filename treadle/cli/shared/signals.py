"""Makes every polite request to stop unwind the stack, as Ctrl-C does."""

import signal


class Stopped(KeyboardInterrupt):
    """The interrupt that a signal raises. Its number decides the exit status."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.signal = number


def interrupt_on_signals() -> None:
    """Has SIGINT, SIGTERM and SIGHUP raise Stopped."""

    def interrupt(number: int, _: object) -> None:
        raise Stopped(number)

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it stays ignored.
        signal.signal(signal.SIGHUP, interrupt)
