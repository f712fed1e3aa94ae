"""The days and months that a query names, in English or as ISO dates."""

import datetime
import re
from contextlib import suppress
from typing import NamedTuple

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_ORDINAL = "(?:st|nd|rd|th)?"
_WRITTEN = re.compile(
    r"\b(?P<lead>(?:in|of|during|since|last|this|early|mid|late)[ -])?"
    rf"(?:(?P<before>\d\d?){_ORDINAL} ?(?:of )?)?(?P<month>{_MONTH})\b\.?"
    rf"(?: (?P<after>\d\d?){_ORDINAL}\b)?(?:,? ?(?P<year>\d{{4}})\b)?"
)
_ISO = re.compile(r"(?<![\w-])(\d{4})-(\d\d)-(\d\d)(?![\d-])")
_DOTTED = re.compile(r"(?<![\w.])(\d\d?)\.(\d\d?)\.(\d{4})\b")
_LEAP_YEAR = 2000
_MOST = 4


class Period(NamedTuple):
    """A day, or a whole month. With no year, it is that of any year."""

    year: int | None
    month: int
    day: int | None

    def days_until(self, said: datetime.date) -> int:
        """0 if `said` is in the period, or else how long after it that is: negative if it is before."""
        year = self.year or said.year
        first = datetime.date(year, self.month, 1).toordinal()
        if self.day:
            return said.toordinal() - (first + self.day - 1)
        if (said.year, said.month) == (year, self.month):
            return 0
        since = said.toordinal() - first
        return since if since < 0 else max(1, since - 30)


def periods_in(query: str) -> list[Period]:
    """Of a folded query. A month's name alone is not enough: "may" and "march" are verbs too."""
    found = [Period(int(year), int(month), int(day)) for year, month, day in _ISO.findall(query)]
    found += [Period(int(year), int(month), int(day)) for day, month, year in _DOTTED.findall(query)]
    for match in _WRITTEN.finditer(query):
        day, year = match["before"] or match["after"], match["year"]
        if day or year or match["lead"]:
            month = _MONTHS.index(match["month"][:3]) + 1
            found.append(Period(int(year) if year else None, month, int(day) if day else None))
    return list(filter(_exists, dict.fromkeys(found)))[:_MOST]


def _exists(period: Period) -> bool:
    with suppress(ValueError):
        datetime.date(_LEAP_YEAR if period.year is None else period.year, period.month, period.day or 1)
        return True
    return False
