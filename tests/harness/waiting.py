import inspect
import time


def eventually(predicate, timeout=60, interval=0.05):
    """Return the predicate's first true result. A failed `assert` in it means "not yet"; other errors are raised."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if outcome := predicate():
                return outcome
        except AssertionError as error:
            outcome = error
        if time.monotonic() > deadline:
            raise AssertionError(f"still {outcome!r} after {timeout} s: {_describe(predicate)}")
        time.sleep(interval)


def _describe(predicate):
    return inspect.getsource(predicate).strip() if inspect.isfunction(predicate) else repr(predicate)
