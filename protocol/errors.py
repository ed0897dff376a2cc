"""The two kinds of expected failure: the user's input, and a remote peer's bytes."""


class InputError(ValueError):
    """The user's input cannot be used. The message names the cause; the command exits with 2."""


class WireError(ValueError):
    """Bytes from another peer are not a valid message. They are dropped and logged."""


def exit_status(error: InputError | OSError) -> int:
    return 2 if isinstance(error, InputError) else 1
