"""Formatting and escaping of text for messages."""

import re
from collections.abc import Sequence

# Control characters, bidirectional overrides, and surrogates from undecodable file names.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Replace the characters that a terminal would interpret with backslash escapes."""
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def sanitize_text(text: str) -> str:
    """Escape every control character except the line feed."""
    return "\n".join(escape_control_characters(line) for line in text.split("\n"))


def format_truncated_list(items: Sequence[object], count: int = 3) -> str:
    """Join the first `count` items with commas and append the number omitted."""
    listed = ", ".join(str(item) for item in items[:count])
    return f"{listed} and {len(items) - count:,} more" if len(items) > count else listed


def format_duration(seconds: float) -> str:
    """Format a duration in seconds, minutes or hours."""
    if seconds < 100:
        return f"{seconds:.0f} seconds"
    if seconds < 6000:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.1f} hours"
