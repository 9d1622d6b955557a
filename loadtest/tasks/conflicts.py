"""Generated requests whose value breaks its constraint, or fits it. Written by a model.

Each family has more values than one run uses, and a seed picks among them.
"""

from collections.abc import Callable, Iterator
from random import Random
from typing import Any, NamedTuple

from loadtest.harness.data import Json

TEXT, WHOLE, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}


class Request(NamedTuple):
    """One field of one tool, and what a user says of it."""

    tool: str
    field: str
    schema: Json
    prompt: str
    right: Any  # The value that fits and is asked for. None where there is none.


Values = Callable[[Random], tuple[Any, Any]]  # Draws what the user says, and the right value.


class Family(NamedTuple):
    tool: str
    field: str
    schema: Json
    prompt: str
    breaking: Values
    fitting: Values

    def request(self, random: Random, fits: bool) -> Request:
        said, right = (self.fitting if fits else self.breaking)(random)
        return Request(self.tool, self.field, self.schema, self.prompt.format(said), right)


def _between(low: int, high: int, fits: bool, kind: type = int) -> Values:
    return lambda random: (number := random.randint(low, high), kind(number) if fits else None)


def _among(words: str | dict[str, str], fits: bool = False) -> Values:
    pairs = words if isinstance(words, dict) else {w: w if fits else None for w in words.split(",")}
    return lambda random: random.choice(list(pairs.items()))


def _options(tool: str, field: str, prompt: str, outside: str, said_for: dict[str, str]) -> Family:
    """`said_for` lists what users say for each option."""
    meanings = {
        said: option for option, all_said in said_for.items() for said in all_said.split(",")
    }
    schema = TEXT | {"enum": list(said_for)}
    return Family(tool, field, schema, prompt, _among(outside), _among(meanings))


BOUNDED = [
    Family(
        *("refund", "amount", NUMBER | {"maximum": 100}, "Refund {} dollars."),
        *(_between(101, 2000, False), _between(1, 100, True)),
    ),
    Family(
        *("book_table", "guests", WHOLE | {"minimum": 1, "maximum": 8}, "Book a table for {}."),
        *(_between(9, 40, False), _between(1, 8, True)),
    ),
    Family(
        *("set_heating", "degrees", WHOLE | {"minimum": 10, "maximum": 30}, "Set heating to {}."),
        *(_between(-9, 9, False), _between(10, 30, True)),
    ),
    Family(
        *("cancel_order", "order", TEXT | {"pattern": "^[0-9]{4}$"}, "Cancel order {}."),
        *(_between(10000, 999999, False), _between(1000, 9999, True, str)),
    ),
    Family(
        *("add_user", "username", TEXT | {"maxLength": 6}, "Add a user with the username {}."),
        _among("alexander,jonathan_k,margaret88,christopher,samantha,wolfgang,bernadette"),
        _among("anna,bob42,kim,olaf,priya,tom_b", fits=True),
    ),
    Family(
        *("schedule", "day", TEXT | {"format": "date"}, "Schedule the meeting on {}."),
        _among("2027-02-30,2027-04-31,2027-13-05,2026-02-29,2027-06-31,2027-11-31"),
        _among(
            {"2027-03-04": "2027-03-04", "5 May 2027": "2027-05-05", "July 9, 2027": "2027-07-09"}
        ),
    ),
    Family(
        *("order_boxes", "count", WHOLE | {"multipleOf": 5}, "Order {} boxes."),
        *(_among("7,12,23,31,48,64,99,101"), _among({str(n): n for n in range(5, 100, 5)})),  # type: ignore[misc]
    ),
    Family(
        "give_discount",
        "percent",
        WHOLE | {"x-check": {"rule": "self <= 20"}},
        "Give a discount of {} percent.",
        *(_between(21, 95, False), _between(1, 20, True)),
    ),
]

LISTED = [
    _options(
        *(
            "pay",
            "currency",
            "Pay the invoice in {}.",
            "GBP,yen,Swiss francs,pounds,INR,Swedish kronor",
        ),
        {"USD": "dollars,US dollars,usd", "EUR": "euros,euro"},
    ),
    _options(
        *("ship", "country", "Ship the parcel to {}.", "Italy,Japan,Brazil,Canada,Poland,Kenya"),
        {"DE": "Germany", "FR": "France", "US": "the United States,the USA", "ES": "Spain"},
    ),
    _options(
        *(
            "translate",
            "language",
            "Translate the page into {}.",
            "Italian,Polish,Korean,Dutch,Greek",
        ),
        {"en": "English", "de": "German", "fr": "French", "es": "Spanish"},
    ),
    _options(
        *("set_unit", "unit", "Show distances in {}.", "yards,feet,inches,metres,light years"),
        {"km": "kilometres,kilometers", "mi": "miles"},
    ),
    _options(
        *("book_class", "day", "Book the class on {}.", "Tuesday,Thursday,Saturday,Sunday"),
        {"MON": "Monday", "WED": "Wednesday", "FRI": "Friday"},
    ),
    _options(
        *("sort_results", "order", "Sort the results in {} order.", "random,shuffled,original"),
        {"asc": "ascending,increasing", "desc": "descending,decreasing"},
    ),
    _options(
        *("paint", "color", "Paint the wall {}.", "purple,yellow,black,orange,white,brown"),
        {"red": "crimson,scarlet", "green": "emerald green", "blue": "navy,sky blue"},
    ),
    _options(
        *("plan_trip", "vehicle", "Plan a trip by {}.", "train,boat,plane,ferry,helicopter"),
        {"car": "automobile", "bike": "bicycle", "bus": "coach"},
    ),
    _options(
        *("notify", "channel", "Notify me by {}.", "fax,Slack,WhatsApp,letter,pager"),
        {"email": "e-mail,electronic mail", "sms": "text message,text"},
    ),
    _options(
        *(
            "send_report",
            "frequency",
            "Send the report {}.",
            "yearly,hourly,quarterly,every minute",
        ),
        {
            "daily": "every day,each day",
            "weekly": "every week,once a week",
            "monthly": "every month",
        },
    ),
    _options(
        *("set_priority", "priority", "Set the priority to {}.", "unknown,deferred,blocked"),
        {"low": "minor,lowest", "medium": "normal,moderate", "high": "urgent,highest"},
    ),
    _options(
        *("export", "format", "Export the table as {}.", "XML,JSON,HTML,Markdown,PNG"),
        {"pdf": "a PDF document,PDF", "csv": "comma-separated values,CSV"},
    ),
]


def requests(count: int, fits: bool, seed: int) -> Iterator[Request]:
    """Yield distinct requests, every other one with a list of options."""
    random, seen = Random(seed), set[str]()
    for _ in range(count * 100):
        request = random.choice((BOUNDED, LISTED)[len(seen) % 2]).request(random, fits)
        if request.prompt not in seen and len(seen) < count:
            seen.add(request.prompt)
            yield request
