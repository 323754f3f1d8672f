import inspect
import time


def eventually(predicate, timeout=60, interval=0.05):
    """Return the predicate's first true result. A failed `assert` in it means "not yet"; other errors are raised.

    A predicate that connects or starts a command is asked less often, so that it leaves the cores to what it waits for.
    """
    began = time.monotonic()
    while True:
        asked = time.monotonic()
        try:
            if outcome := predicate():
                return outcome
        except AssertionError as error:
            outcome = error
        if (now := time.monotonic()) > began + timeout:
            raise AssertionError(f"still {outcome!r} after {timeout} s: {_describe(predicate)}")
        time.sleep(max(interval, min(8 * (now - asked), (now - began) / 5, 1)))


def _describe(predicate):
    return inspect.getsource(predicate).strip() if inspect.isfunction(predicate) else repr(predicate)
