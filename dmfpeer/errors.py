"""Errors that end a command with one line naming the cause and the fix."""


class DmfpeerError(Exception):
    """The job could not be done."""

    exit_status = 1


class InputError(DmfpeerError):
    """An argument, a setting or a file is wrong."""

    exit_status = 2
