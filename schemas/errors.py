"""The kinds of failure that are not bugs. Their messages are shown to users as they are."""


class Mistake(Exception):
    """Something the user wrote or typed is wrong. Exit status 2."""


class Failure(Exception):
    """The work cannot be done, and trying again will not help. Exit status 1."""


class Unavailable(Failure):
    """A node, broker or database did not answer. Worth a retry."""
