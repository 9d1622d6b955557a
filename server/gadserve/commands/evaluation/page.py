"""The report as one page of HTML, which loads nothing and runs no script."""

from html import escape
from importlib.resources import files
from string import Template

from gadserve.commands.evaluation.report import Section
from gadserve.commands.statistics import Gain, Share
from gadserve.commands.terminal import shortened

_LONGEST_CELL = 600
_GAINS = {1: "better", 0: "noise", -1: "worse"}


def page(title: str, sections: list[Section]) -> str:
    template = Template(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.substitute(title=escape(title), sections="\n".join(map(_section, sections)))


def _section(section: Section) -> str:
    notes = "".join(f"<p>{escape(note)}</p>" for note in section.notes)
    return f"<section><h2>{escape(section.title)}</h2>{notes}{_table(section)}</section>"


def _table(section: Section) -> str:
    if not section.rows:
        return ""
    heading = "".join(f'<th scope="col">{escape(name)}</th>' for name in section.rows[0])
    rows = "".join(f"<tr>{''.join(map(_cell, row.values()))}</tr>" for row in section.rows)
    return f'<div class="wide"><table><tr>{heading}</tr>{rows}</table></div>'


def _cell(value: object) -> str:
    text = escape(shortened(str(value), _LONGEST_CELL))
    if isinstance(value, Share):
        return f'<td class="share" style="--share: {value.value:.0%}">{text}</td>'
    if isinstance(value, Gain):
        return f'<td class="{_GAINS[value.sign]}">{text}</td>'
    return f"<td>{text}</td>"
