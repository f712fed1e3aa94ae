"""Wrap someone's text in tags that the text itself cannot open or close."""

import re
from html import escape

REMINDER_TAG = "nag-reminder"


def quoted(tag: str, text: str, /, **attributes: object) -> str:
    """`text` inside `<tag name="value">…</tag>`. The tag and the attribute names are trusted.

    Only the `<` of a look-alike of this tag is escaped, so code and markup stay word for word.
    """
    look_alike = rf"<(?=[\s/]*+{re.escape(tag)}(?![\w-]))"
    body = re.sub(look_alike, "&lt;", text, flags=re.IGNORECASE)
    labels = "".join(f' {name}="{escape(str(value))}"' for name, value in attributes.items())
    return f"<{tag}{labels}>{body}</{tag}>"


def reminder_text(text: str) -> str:
    return quoted(REMINDER_TAG, text)
