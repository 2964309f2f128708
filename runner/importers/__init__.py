"""Suites made from the files of other eval tools."""
