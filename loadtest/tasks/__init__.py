"""Benchmark tasks. Each module turns a data set into cases that know how to judge a reply."""
