"""The regular expression of each `format`. Most admit more than the format, none less."""

_DAY = (
    r"(0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|02-(0[1-9]|1\d|2[0-8])"
)
_LEAP = r"\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00"
_DATE = rf"(\d\d\d\d-({_DAY})|({_LEAP})-02-29)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d{1,12})?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_GROUP = r"[\da-fA-F]{1,4}"
_LAST_TWO = rf"({_GROUP}:{_GROUP}|{_IPV4})"
# What may follow `::` where 0 to 7 groups may come before it, as in RFC 3986.
_ENDS = [*(rf"({_GROUP}:){{{n}}}{_LAST_TWO}" for n in range(5, -1, -1)), _GROUP, ""]
_STARTS = ["", *(rf"(({_GROUP}:){{0,{n}}}{_GROUP})?" for n in range(7))]
_SHORTENED = "|".join(f"{start}::{end}" for start, end in zip(_STARTS, _ENDS, strict=True))
_URI = r"([\w.~:/?#\[\]@!$&'()*+,;=-]|%[\da-fA-F]{2})*"
_HOST = r"[a-zA-Z\d]([a-zA-Z\d-]*[a-zA-Z\d])?(\.[a-zA-Z\d]([a-zA-Z\d-]*[a-zA-Z\d])?)*"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": r"P(\d+[YMWD])*(\d+[YMWD]|T(\d+[HMS])+)",
    "uuid": r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}",
    "ipv4": _IPV4,
    "ipv6": rf"({_GROUP}:){{6}}{_LAST_TWO}|{_SHORTENED}",
    "hostname": _HOST,
    "email": rf'({_ATOM}(\.{_ATOM})*|"[ -~]*")@({_HOST}|\[[ -~]{{4,}}\])',
    "uri": rf"[a-zA-Z][a-zA-Z\d+.-]*:{_URI}",
    "uri-reference": _URI,
}
EXACT_FORMATS = ("date", "uuid", "ipv4", "ipv6")
