"""Logging to the terminal, and the --quiet option that every command has."""

import functools
import inspect
import logging
import sys
from collections.abc import Callable
from typing import Annotated, Any

import rich
from typer import Option

from connectra._utils.text import sanitize_text
from connectra.options import RUNNING

Quiet = Annotated[
    bool,
    Option("--quiet", "-q", help="Print no progress, notes or findings.", rich_help_panel=RUNNING),
]


class _SanitizingFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return sanitize_text(record.message)


def add_logging(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with a --quiet option, and with the package's log sent to stdout."""

    @functools.wraps(command)
    def run_with_logging(quiet: bool, **values: Any) -> None:
        logger, handler = logging.getLogger("connectra"), logging.StreamHandler(sys.stdout)
        handler.setFormatter(_SanitizingFormatter())
        logger.setLevel(logging.WARNING if quiet else logging.INFO)
        logger.addHandler(handler)
        rich.get_console().quiet = quiet  # Progress bars print to this console.
        try:
            command(**values)
        finally:
            logger.removeHandler(handler)
            rich.get_console().quiet = False

    option = inspect.Parameter(
        "quiet", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Quiet
    )
    signature = inspect.Signature([*inspect.signature(command).parameters.values(), option])
    run_with_logging.__signature__ = signature  # type: ignore[attr-defined]
    return run_with_logging
