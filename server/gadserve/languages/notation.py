"""Turn the readable grammars of grammars/ into EBNF that XGrammar masks quickly."""

import re
import string
from collections.abc import Iterable
from importlib.resources import files
from itertools import groupby

from gadserve.languages.shortcuts import SYMBOL, Rules, with_shortcuts

_SPACED = re.compile(rf"(?:(__?) )?({SYMBOL})")
_RULE = re.compile(r"^([a-z][a-z0-9-]*) ::= (.*(?:\n +.*)*)", re.MULTILINE)
_SCOPES = ("known-", "inner-")


def read(*names: str, any_case: bool) -> Rules:
    """Return the rules of some files. A later file overrides an earlier one."""
    folder = files("gadserve") / "grammars"
    source = "".join((folder / f"{name}.ebnf").read_text("utf-8") for name in names)
    rules = {
        name: " ".join(map(str.strip, body.split("\n"))) for name, body in _RULE.findall(source)
    }
    for name, body in list(rules.items()):
        lexemes = _SPACED.sub(lambda found: _lexeme(found, rules, any_case), body)
        rules[name] = _without_helpers(lexemes, rules)
    reserved = " ".join(re.findall(r"^# reserved: (.*)", source, re.MULTILINE)).split()
    return rules | {"bare-name": _any_word_but(reserved, any_case)}


def write(rules: Rules) -> str:
    """Return the EBNF of what `root` reaches, with the scoped copies that it asks for."""
    scoped = {scope: _differing(rules, scope) for scope in _SCOPES}
    written: Rules = {}
    wanted = ["before-tab", "root"]
    while wanted:
        if (name := wanted.pop()) not in written:
            written[name] = rules.get(name) or _copy(name, rules, scoped)
            wanted += _references(written[name])
    return "".join(f"{name} ::= {body}\n" for name, body in with_shortcuts(written).items())


def one_of(words: Iterable[str]) -> str:
    """Return EBNF for any of some words in any case. XGrammar merges their common beginnings."""
    folded = {word.encode().lower().decode() for word in words}  # Databases fold ASCII alone.
    return " | ".join(map(spell, sorted(folded)))


def spell(word: str) -> str:
    """Return EBNF for a word in any ASCII case. No character of it is read as syntax."""
    return " ".join(map(_spell_character, word)) or '""'


def _spell_character(character: str) -> str:
    if character in string.ascii_letters:
        return f"[{character.lower()}{character.upper()}]"
    return f'"\\U{ord(character):08x}"'


def _lexeme(found: re.Match[str], rules: Rules, any_case: bool) -> str:
    blank, symbol = found.groups()
    label = symbol if symbol[0].isalpha() else f"x{symbol.encode().hex()}"
    if any_case and re.fullmatch(r'"[A-Z][A-Z_]*"', symbol):
        symbol = spell(symbol.strip('"'))
    if not blank:
        return symbol
    # Most tokens are a space and a word. XGrammar decides ahead of time only the tokens that end
    # within one rule, so that space must share a rule with the word. `gap` is any other blank.
    name = f"{'apart' if blank == '__' else 'near'}-{label}"
    leads = ['" "', '"  "', 'gap " "', "gap"] + ([] if blank == "__" else [""])
    rules[name] = " | ".join(f"{lead} {symbol}" for lead in leads)
    return name


def _without_helpers(body: str, rules: Rules) -> str:
    """XGrammar makes a rule of each `?` and counted step, and its size is rules times states."""
    if count := re.fullmatch(r"(\[[^\]]*\])\{0,(\d+)\}", body):
        return " | ".join(" ".join([count[1]] * n) or '""' for n in range(int(count[2]) + 1))

    def share(found: re.Match[str]) -> str:
        if not (found[2] and found[1][0].isalpha()):
            return found[0]
        rules[f"maybe-{found[1]}"] = f'"" | {found[1]}'
        return f"maybe-{found[1]}"

    return re.sub(rf"({SYMBOL})(\??)", share, body)


def _any_word_but(reserved: list[str], any_case: bool) -> str:
    options = []
    for prefix in sorted({word[:size] for word in reserved for size in range(len(word) + 1)}):
        onward = "".join(word[len(prefix) :][:1] for word in reserved if word.startswith(prefix))
        letters = string.ascii_letters + "_" + (string.digits if prefix else "")
        others = set(letters) - set(onward + onward.upper() if any_case else onward)
        start = spell(prefix) if any_case else f'"{prefix}"'
        options += [f"{start} {_class(others)} name-rest", f"{start} wide-rest"]
        if prefix and prefix not in reserved:
            options.append(start)
    return " | ".join(options)


def _class(characters: set[str]) -> str:
    runs = groupby(enumerate(sorted(characters)), key=lambda pair: ord(pair[1]) - pair[0])
    spans = ([character for _, character in run] for _, run in runs)
    return "[" + "".join(f"{span[0]}-{span[-1]}" for span in spans) + "]"


def _references(body: str) -> list[str]:
    return [symbol for symbol in re.findall(SYMBOL, body) if symbol[0].isalpha()]


def _differing(rules: Rules, scope: str) -> set[str]:
    """Return the rules that the scope overrides, and all that reach one."""
    uses = {name: set(_references(body)) for name, body in rules.items()}
    differing = {name.removeprefix(scope) for name in rules if name.startswith(scope)}
    while more := {name for name in uses.keys() - differing if uses[name] & differing}:
        differing |= more
    return differing


def _copy(name: str, rules: Rules, scoped: dict[str, set[str]]) -> str:
    scope = next(scope for scope in _SCOPES if name.startswith(scope))

    def rename(found: re.Match[str]) -> str:
        differs = found[0] in scoped[scope] and not found[0].startswith(scope)
        return scope + found[0] if differs else found[0]

    return re.sub(SYMBOL, rename, rules[name.removeprefix(scope)])
