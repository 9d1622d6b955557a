"""The steps of one run."""

import asyncio
import sys
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from gadserve.commands.batch.jobs import Counts, Job, read_jobs
from gadserve.commands.batch.output import Output
from gadserve.commands.batch.records import Record
from gadserve.commands.batch.summary import Summary
from gadserve.commands.remote import Target, connect


def batch(source: Path, destination: Path, target: Target) -> int:
    """Return the exit status: 1 if another run has something left to send."""
    if source.exists() and not source.is_file():
        raise ValueError(f"{source} is no regular file, and it is read twice. Save it first.")
    if destination.exists() and destination.samefile(source):
        raise ValueError("The output would overwrite the input. Name another file.")
    summary = Summary()
    with closing(Counts()) as wanted, closing(Counts()) as done:
        total = _list_jobs(source, wanted)
        with closing(Output(destination)) as output:
            _resume(output, wanted, done, summary)
            try:
                asyncio.run(_send_the_rest(source, total, done, output, summary, target))
            except BaseException:
                count = summary.outcomes.total()
                print(
                    f"{count} of {total} records are written. Run it again to go on.",
                    file=sys.stderr,
                )
                raise
    print(summary)
    if summary.to_send_again:
        print(f"\n{summary.to_send_again} met a fault of the server. Run it again to resend them.")
    return int(summary.to_send_again > 0)


def _list_jobs(source: Path, wanted: Counts) -> int:
    total, sound, first_fault = 0, 0, "It is empty."
    for job, line in read_jobs(source):
        wanted.add(job)
        total, sound = total + 1, sound + (line.fault is None)
        if total == 1:
            first_fault = f"Line {line.number}: {line.fault}"
    if not sound:
        raise ValueError(f"{source} has no request in OpenAI's batch format. {first_fault}")
    return total


def _resume(output: Output, wanted: Counts, done: Counts, summary: Summary) -> None:
    """Count what earlier runs wrote, and take out the errors that no longer stand."""

    def stands(record: Record) -> bool:
        return record.is_final and bool(wanted[record.id])

    has_stale_errors = False
    for record in output.records():
        if stands(record):
            done.add(record.id)
            summary.add(record)
        elif record.error:
            has_stale_errors = True
        else:
            raise ValueError(
                f"The output has an answer for {record.custom_id!r}, a request that the input "
                "lacks or has changed. Name another output file, or delete that line."
            )
    if has_stale_errors:
        output.keep_only(stands)


async def _send_the_rest(
    source: Path, total: int, done: Counts, output: Output, summary: Summary, target: Target
) -> None:
    async def run(job: Job) -> None:
        if job.line.fault:
            record = Record.of_bad_line(job)
        else:
            request = job.line.request
            record = Record.of_reply(job, await remote.post(request.url, bytes(request.body)))
        output.add(record)
        summary.add(record)
        bar.set_postfix_str(f"errors={summary.errors}", refresh=False)
        bar.update()

    seconds = 0.2 if sys.stderr.isatty() else 30  # Between two bars.
    initial = summary.outcomes.total()
    with tqdm(total=total, initial=initial, unit=" records", mininterval=seconds) as bar:
        async with connect(target) as remote:
            await remote.work_through((job for job in read_jobs(source) if not done[job.id]), run)
