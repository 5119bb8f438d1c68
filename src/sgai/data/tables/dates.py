"""Reads dates and times of day as they are usually written, and turns them into numbers."""

import re
from collections import defaultdict
from collections.abc import Callable
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sgai._utils.errors import InputError
from sgai.data.tables.cells import as_text, is_gap, parse_numbers
from sgai.data.tables.table import Block, Table

DAY = 86_400  # seconds
# As pandas, MySQL and .NET write it.
NO_DATE: tuple[str, ...] = ("nat", "0000-00-00", "0000-00-00 00:00:00")
NO_DATE += ("0001-01-01", "0001-01-01 00:00:00", "0001-01-01t00:00:00")
POSIX_FIRST_YEAR = 1969  # starts the default window for two-digit years
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*\.?"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
ZONE = r" ?(?P<zone>(?:utc|gmt)?[+-]\d\d(?::?\d\d)?|[a-z]{1,4})?"
CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    rf" ?(?P<half>[ap]\.?m\.?)?{ZONE}"
)
TIME = rf"(?:(?:[t:]|,? +(?:at )?){CLOCK}(?: [a-z]{{3,4}})?)?"
ORDINAL = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
# Which of a, b and c is the day depends on the order. A version such as 1.2.10 matches none.
FORMS = (
    rf"(?P<year>\d{{4}})[-/.年](?P<month>\d\d?|{MONTH})[-/.月](?P<day>\d\d?)日?{TIME}",
    rf"(?P<a>\d\d?)/(?P<b>\d\d?)/(?P<c>\d{{4}}|\d\d){TIME}",
    rf"(?P<a>\d\d?)-(?P<b>\d\d?)-(?P<c>\d{{4}}){TIME}",
    rf"(?P<a>\d\d)-(?P<b>\d\d)-(?P<c>\d\d){TIME}",
    rf"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{{4}}){TIME}",
    rf"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d){TIME}",
    rf"{WEEKDAY}{ORDINAL}[-/ ]?(?P<month>{MONTH}),?[-/ ]?(?P<year>\d{{4}}|\d\d){TIME}",
    rf"{WEEKDAY}(?P<month>{MONTH})[- ]{ORDINAL},?[- ](?P<year>\d{{4}}){TIME}",
    rf"{WEEKDAY}(?P<month>{MONTH}) +(?P<day>\d\d?) {CLOCK} (?P<year>\d{{4}})",
    r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)",
    rf"(?P<month>{MONTH}|\d\d)[-/ ](?P<year>(?:19|20)\d\d)",
    rf"(?P<month>{MONTH})(?:-| ?['’])(?P<year>\d\d)",  # as a spreadsheet writes a month
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)"
    rf"(?:\.0|[t ]?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d){ZONE})?",
    r"(?P<unix>[12]\d{9})(?:\d{3}){0,3}(?:\.\d+)?",  # seconds, down to nanoseconds
    CLOCK,
)


class Dates:
    """The fields of a column's cells, each NaN where a cell lacks it."""

    def __init__(self, cells: pa.Array) -> None:
        self.fields: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(cells), np.nan))
        if pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
            # Arrow would write 1.6e+9.
            cells = pa.array(parse_numbers(cells, "point")[0], from_pandas=True)
            cells = cells.cast(pa.int64(), safe=False)
        # A timestamp with a time zone becomes its local time and offset.
        texts = pc.replace_substring_regex(pc.utf8_lower(as_text(cells)), r"[\s\pZ]+", " ")
        self.is_filled = ~is_gap(texts, *NO_DATE)
        self.is_matched = np.zeros(len(cells), bool)
        for form in FORMS:
            rows = np.flatnonzero(self.is_filled & ~self.is_matched)
            if not len(rows):
                break
            found = pc.extract_regex(texts.take(rows), f"^{form}$")
            rows, found = rows[found.is_valid().to_numpy(zero_copy_only=False)], found.drop_null()
            self.is_matched[rows] = True
            for field in found.type:
                codes = found.field(field.name).dictionary_encode()
                values = [field_value(field.name, text) for text in codes.dictionary.to_pylist()]
                self.fields[field.name][rows] = np.array(values)[codes.indices.to_numpy()]

    @property
    def needs_order(self) -> np.ndarray:
        """The cells, such as 01/02/2024, that change with the order of day and month."""
        a, b = self.fields["a"], self.fields["b"]
        return ~np.isnan(a) & (a != b)

    @property
    def is_ambiguous(self) -> np.ndarray:
        """Those of them that do not reveal the order themselves."""
        return self.needs_order & (np.maximum(self.fields["a"], self.fields["b"]) <= 12)

    def evident_order(self) -> str | None:
        """The order of day, month and year, if a number above 12 reveals it."""
        a, b = self.fields["a"], self.fields["b"]
        if ((a > 31) & (self.fields["c"] <= 31)).any():
            return "ymd"
        day_first, month_first = (a > 12).sum(), (b > 12).sum()
        return None if day_first == month_first else "dmy" if day_first > month_first else "mdy"

    @property
    def is_utc(self) -> bool:
        return bool((self.fields["zone"][self.is_matched] == 0).all())

    def part(self, name: str, order: str | None) -> np.ndarray:
        """Each cell's year, month or day, as it is written."""
        return np.fmax(self.fields[name], self.fields["abc"[(order or "dmy").index(name[0])]])

    def first_year(self, order: str | None, rows: np.ndarray) -> int:
        """The start of the 100-year window for two-digit years, estimated from these rows.

        It assumes that the years form one interval, whose middle lies from 1940 to 2039.
        """
        years = self.part("year", order)[rows]
        if (full := years[years >= 100]).size > (years < 100).sum():
            low, median, high = np.percentile(full, [2, 50, 98])  # 9999-12-31 is a placeholder
            return int(np.clip((low + high) / 2, median - 30, median + 30)) - 50
        if not (short := np.unique(years[years < 100])).size:
            return POSIX_FIRST_YEAR
        gaps = np.diff(short, append=short[0] + 100)
        if gaps.max() < 10:  # nearly 100 years, as of birth dates: none is in the future
            return date.today().year - 99
        middle = int(short[gaps.argmax()] + gaps.max() / 2 + 50)
        return 1940 + (middle - 40) % 100 - 50

    def seconds(
        self, order: str | None, zone: str | None, first_year: int = POSIX_FIRST_YEAR
    ) -> np.ndarray:
        """Seconds since 1970 in local time, and NaN for a gap or an impossible date.

        Times are taken as written, but a cell with a UTC offset is converted to `zone` if given.
        """
        fields = self.fields
        year, month, day = (
            np.nan_to_num(self.part(name, order), nan=default).astype(int)
            for name, default in (("year", 1970), ("month", 1), ("day", 1))
        )
        year = np.where(year < 100, first_year + (year - first_year) % 100, year)
        hour, minute, second = (np.nan_to_num(fields[key]) for key in ("hour", "minute", "second"))
        is_valid = self.is_matched & (hour * 60 + minute <= 24 * 60) & (minute < 60) & (second < 61)
        hour = np.where(np.isnan(fields["half"]), hour, hour % 12 + fields["half"])
        months = (12 * (year - 1970) + month - 1).astype("M8[M]")
        days = months.astype("M8[D]") + (day - 1)
        is_valid &= (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
        seconds = days.astype(np.int64) * DAY + 3600 * hour + 60 * minute + second
        is_unix = ~np.isnan(fields["unix"])
        seconds = np.where(is_unix, fields["unix"], seconds)
        offset = np.where(is_unix, 0, fields["zone"])
        if zone and (is_moved := is_valid & ~np.isnan(offset)).any():
            instants = pa.array((seconds - offset)[is_moved].astype(int), pa.timestamp("s", zone))
            seconds[is_moved] = pc.local_timestamp(instants).cast(pa.int64()).to_numpy()
        return np.where(is_valid, seconds, np.nan)


def local_seconds(cells: pa.Array, zone: str | None) -> np.ndarray:
    """What `Dates.seconds` gives for stored timestamps, without spelling them first."""
    if cells.type.tz:
        cells = pc.local_timestamp(cells.cast(pa.timestamp(cells.type.unit, zone or cells.type.tz)))
    times = cells.to_numpy(zero_copy_only=False).astype("M8[s]")
    return np.where(times > np.datetime64("0001-01-01"), times.astype(np.int64), np.nan)


def unknown_order(table: Table, block: Block, name: str, dates: Dates) -> InputError:
    is_ambiguous = dates.is_ambiguous
    cell = block.describe_cell(name, is_ambiguous if is_ambiguous.any() else dates.needs_order)
    return InputError(f"{cell}, where the day or the month may come first: {table.order_advice}")


def field_value(name: str, text: str) -> float:
    if not text:
        return np.nan
    if name == "half":
        return 12 * text.startswith("p")
    if name != "zone":
        return int(text) if text.isdigit() else MONTHS.index(text[:3]) + 1
    if offset := re.search(r"([+-])(\d\d):?(\d*)", text):
        return int(f"{offset[1]}60") * (60 * int(offset[2]) + int(offset[3] or 0))
    return 0 if text in ("z", "utc", "gmt") else np.nan  # names such as CST are ambiguous


def since_start_of(unit: str, seconds: np.ndarray) -> np.ndarray:
    """Whole days since the start of the month (M) or the year (Y)."""
    days = (seconds // DAY).astype(np.int64).astype("M8[D]")
    return (days - days.astype(f"M8[{unit}]")).astype(np.int64)


def weekday(seconds: np.ndarray) -> np.ndarray:
    """From 0 for Monday. 1970 began on a Thursday."""
    return (seconds // DAY + 3) % 7


# Model files name these, so none may change. A sine and a cosine put 23:59 next to 00:00.
PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "days": lambda seconds: seconds // DAY,
    "season_sin": lambda seconds: np.sin(2 * np.pi * since_start_of("Y", seconds) / 366),
    "season_cos": lambda seconds: np.cos(2 * np.pi * since_start_of("Y", seconds) / 366),
    "day_of_month": lambda seconds: since_start_of("M", seconds) + 1,
    "weekday": weekday,
    "weekend": lambda seconds: weekday(seconds) >= 5,
    "hour": lambda seconds: seconds % DAY / 3600,
    "hour_sin": lambda seconds: np.sin(2 * np.pi * (seconds % DAY) / DAY),
    "hour_cos": lambda seconds: np.cos(2 * np.pi * (seconds % DAY) / DAY),
}


def varying_parts(seconds: np.ndarray) -> list[str]:
    """The date features that are not constant. Within half a year, `days` covers the season."""
    has_seasons = np.ptp(seconds) > 183 * DAY
    names = [name for name in PARTS if has_seasons or not name.startswith("season")]
    return [name for name in names if np.ptp(PARTS[name](seconds).astype(float)) > 1e-9]


def date_features(seconds: np.ndarray, parts: list[str], first_day: int) -> np.ndarray:
    """(n, parts), NaN where `seconds` is. Days count from `first_day`, to suit float32."""
    known = np.nan_to_num(seconds)
    values = np.stack([PARTS[name](known) - first_day * (name == "days") for name in parts], 1)
    return np.where(np.isnan(seconds)[:, None], np.nan, values)
