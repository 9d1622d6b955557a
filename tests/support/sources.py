"""Indexes of small sources, without a request."""

from gadserve.constraint.reader import StringRules
from gadserve.constraint.spans import SpanReader, Spans
from gadserve.index.building import build
from gadserve.index.format import Source
from gadserve.index.places import Indexed


def indexed(passages, folds=True):
    return Indexed("key", *build(Source(list(passages.values()), list(passages), folds)), folds)


def reader(passages, folds=True):
    return SpanReader(indexed(passages, folds).matcher, None)


def quoting_rules(slots, site, text):
    return StringRules(slots, {site: Spans("key")}, {"key": indexed({"p": text}, False).matcher})
