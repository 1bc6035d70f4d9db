"""The exceptions, one for each of the Rust API's kinds of error."""


class Error(Exception):
    """The base of tensmith's exceptions."""

    __module__ = "tensmith"


class InvalidError(Error, ValueError):
    """The model, a package, an option or an input is wrong, or a file cannot be read or written."""

    __module__ = "tensmith"


class UnsupportedError(Error):
    """It is valid, but tensmith or this host cannot handle it."""

    __module__ = "tensmith"


class LimitError(Error):
    """It is past a limit, or the system has no more memory or threads."""

    __module__ = "tensmith"


class InternalError(Error):
    """A bug in tensmith."""

    __module__ = "tensmith"
