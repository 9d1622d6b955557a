"""The steps of one evaluation."""

import asyncio
import textwrap
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from gadserve.commands.evaluation.page import page
from gadserve.commands.evaluation.report import Section, report
from gadserve.commands.evaluation.results import Results
from gadserve.commands.evaluation.trials import BASELINE, MODES, Example, Trial, judge
from gadserve.commands.lines import read_lines
from gadserve.commands.remote import Target, connect
from gadserve.commands.terminal import printable, table

_WIDTH = 100


@dataclass(frozen=True)
class Settings:
    html: Path | None
    precision: float
    limit: int | None
    any_order: bool


def evaluate(source: Path, target: Target, settings: Settings) -> None:
    examples, unscored = _read(source, settings.limit)
    if html := settings.html:
        if html.exists() and html.samefile(source):
            raise ValueError("The page would overwrite the input. Name another file.")
        html.touch()  # A path that cannot be written should fail before the run.
    trials = asyncio.run(_try_all(examples, target, settings.any_order))
    results = _scorable(trials, unscored)
    sections = report(results, settings.precision)
    print("\n\n".join(map(_text, sections)))
    if html:
        title = f"gad eval: {results.size} examples of {source.name}"
        html.write_text(page(title, sections), "utf-8", errors="replace")


def _read(source: Path, limit: int | None) -> tuple[list[Example], list[str]]:
    examples, faults = [], []
    for line in islice(read_lines(source), limit):
        try:
            examples.append(Example.of(line))
        except ValueError as fault:
            faults.append(str(fault))
    if not examples:
        raise ValueError(f"{source} has no labelled request. {next(iter(faults), 'It is empty.')}")
    return examples, faults


async def _try_all(
    examples: list[Example], target: Target, any_order: bool
) -> dict[str, list[Trial]]:
    trials: dict[str, list[Trial]] = {}

    async def run(job: tuple[int, str]) -> None:
        number, mode = job
        example = examples[number]
        reply = await remote.post(example.url, example.request(mode))
        trials[mode][number] = judge(example, mode, reply, any_order)
        bar.update()

    with tqdm(total=len(examples) * len(MODES), unit=" requests", leave=False, disable=None) as bar:
        async with connect(target) as remote:
            for mode in MODES:
                trials[mode] = [Trial(example) for example in examples]
                await remote.work_through(((number, mode) for number in range(len(examples))), run)
                if not any(trial.was_aligned or trial.is_refused for trial in trials[BASELINE]):
                    break
    return trials


def _scorable(trials: dict[str, list[Trial]], unscored: list[str]) -> Results:
    """An error that is no refusal says nothing of a mode, so its example leaves all of them."""
    kept: dict[str, list[Trial]] = {mode: [] for mode in trials}
    for row in zip(*trials.values(), strict=True):
        by_mode = dict(zip(trials, row, strict=True))
        faults = [
            f"{t.example.name}, {mode}: {t.error}"
            for mode, t in by_mode.items()
            if t.error and not t.is_refused
        ]
        unscored += faults[:1]
        for mode, trial in by_mode.items() if not faults else ():
            kept[mode].append(trial)
    if not kept[BASELINE]:
        raise ValueError(f"No example could be scored. {printable(unscored[-1])}")
    return Results(kept, unscored)


def _text(section: Section) -> str:
    notes = [textwrap.fill(printable(note), _WIDTH) for note in section.notes]
    rows = ["", table(section.rows, widest=36)] if section.rows else []
    return "\n".join([section.title.upper(), *notes, *rows])
