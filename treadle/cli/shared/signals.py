"""Makes every polite request to stop unwind the stack, as Ctrl-C does."""

import signal


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.signal = number


def interrupt_on_signals() -> None:
    def interrupt(number: int, _: object) -> None:
        raise Stopped(number)

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it stays ignored.
        signal.signal(signal.SIGHUP, interrupt)
