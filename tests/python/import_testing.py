"""Runs import and export in the tests' own process, since a new one would spend seconds on importing torch."""

from subprocess import CompletedProcess

from routerlab.convert.cli import main


def convert(capfd, *arguments):
    capfd.readouterr()
    status = main([str(argument) for argument in arguments])
    return CompletedProcess(arguments, status, *capfd.readouterr())
