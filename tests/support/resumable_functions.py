"""Functions for jobs that are resumed. Workers import this anew for each, so it must stay light."""

import argparse

ROWS = 300


class FailingStep:
    """A last step that fails the job's first run after some calls, and counts the second's."""

    def __init__(self, folder):
        self._calls, self._mended = folder / "calls", folder / "mended"

    def __call__(self, record):
        with open(self._calls, "a") as file:
            file.write(".")
        if self.calls > ROWS * 2 // 3 and not self._mended.exists():
            raise ConnectionError
        return record

    @property
    def calls(self):
        return self._calls.stat().st_size

    def mend(self):
        self._mended.touch()
        self._calls.write_text("")


def rate_from_arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rate")
    return parser.parse_args().rate


def rate_from_import():
    import rates_at_import

    return rates_at_import.RATE.value
