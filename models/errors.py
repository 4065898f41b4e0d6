"""The error that users can mend."""


class InputError(ValueError):
    """Bad input or usage. The message is one line: the file, the record, what is wrong and the mend."""
