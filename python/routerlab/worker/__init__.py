"""Hosts the worker library in Python, where each Python tier is a set of callbacks of the C interface."""
