"""Wrap someone's text in tags that the text itself cannot open or close."""

import re
from html import escape

REMINDER_TAG = "nag-reminder"


def escape_tag(tag: str, text: str) -> str:
    """Escape only the `<` of look-alikes of `tag`, so that code and markup stay word for word."""
    return re.sub(rf"<(?=[\s/]*+{re.escape(tag)}(?![\w-]))", "&lt;", text, flags=re.IGNORECASE)


def quoted(tag: str, text: str, /, **attributes: object) -> str:
    """`text` inside `<tag name="value">…</tag>`. The tag and the attribute names are trusted."""
    labels = "".join(f' {name}="{escape(str(value))}"' for name, value in attributes.items())
    return f"<{tag}{labels}>{escape_tag(tag, text)}</{tag}>"


def reminder_text(text: str) -> str:
    return quoted(REMINDER_TAG, text)
