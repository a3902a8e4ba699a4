"""The root of the package's exceptions, kept in the lowest layer so that every layer can use it."""


class WamprobeError(ValueError):
    """Something the user can put right. The message is one line that names the cause."""


class StorageError(WamprobeError):
    """A file is missing, damaged, too large, too new, or can't be written."""
