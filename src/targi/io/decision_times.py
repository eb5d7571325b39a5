"""Parsing of the `time` column of a decision file, as the server writes it and as spreadsheets save it again."""

import math
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime

SECONDS_PER_DAY = 86_400
POSIX_EPOCH_SERIAL = 25_569  # a spreadsheet's number for 1 January 1970
MAX_SERIAL = 1_000_000  # a larger number counts seconds instead of days
_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+)?")
_LOCAL_DATE = re.compile(r"(?P<first>[0-9]{1,2})(?P<separator>[/.-])(?P<second>[0-9]{1,2})(?P=separator)[0-9]{2}")
_YEAR = re.compile(r"[0-9]{4}|[/.-][0-9]{2}(?![0-9])")
MONTH_COUNT = 12


def parse_decision_times(texts: Sequence[str]) -> list[list[float]]:
    """Return each plausible reading of `texts`, as POSIX seconds with NaN for an empty or invalid text.

    There are two readings if dates such as `1/8/2027` could start with the month or with the day. A time without a
    zone is in UTC.
    """
    distinct_texts = set(texts)
    times = {text: _parse_standard_time(text) for text in distinct_texts}
    local_dates = {text: match for text in distinct_texts if (match := _LOCAL_DATE.match(text))}
    other_texts = [text for text in distinct_texts - local_dates.keys() if math.isnan(times[text])]
    times |= _parse_formatted_times([text for text in other_texts if _YEAR.search(text)], is_day_first=False)

    matches = local_dates.values()
    day_first_options = []
    if all(int(match["first"]) <= MONTH_COUNT and match["separator"] != "." for match in matches):
        day_first_options.append(False)
    if local_dates and all(int(match["second"]) <= MONTH_COUNT for match in matches):
        day_first_options.append(True)
    readings = [_parse_formatted_times(list(local_dates), option) for option in day_first_options or (False, True)]
    max_time = time.time() + SECONDS_PER_DAY  # allows for any time zone
    past_readings = [reading for reading in readings if not any(value > max_time for value in reading.values())]
    return [[reading.get(text, times[text]) for text in texts] for reading in past_readings or readings]


def _parse_standard_time(text: str) -> float:
    """Parse ISO 8601, a spreadsheet's serial number or POSIX seconds. Return NaN for any other text."""
    if _NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
        return number if number > MAX_SERIAL else (number - POSIX_EPOCH_SERIAL) * SECONDS_PER_DAY
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def _parse_formatted_times(texts: list[str], is_day_first: bool) -> dict[str, float]:
    """Parse times in a spreadsheet's display formats, such as `8/1/27 2:05 PM`, with NaN for an invalid one."""
    if not texts:
        return {}
    import pandas as pd

    parsed = pd.to_datetime(texts, format="mixed", dayfirst=is_day_first, utc=True, errors="coerce")
    return dict(zip(texts, (parsed - pd.Timestamp(0, tz=UTC)).total_seconds(), strict=True))
