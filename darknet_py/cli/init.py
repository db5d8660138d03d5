"""`init`."""

from argparse import Namespace
from pathlib import Path

from darknet_py.cfg.data_file import read_names
from darknet_py.checks.project import check_project
from darknet_py.cli.arguments import command_line, size_overrides
from darknet_py.cli.check import show
from darknet_py.cli.terminal import say
from darknet_py.official import BACKBONES, download_folder
from darknet_py.progress import counting
from darknet_py.projects.init import Wishes, init_project


def run(arguments: Namespace) -> int:
    names = read_names(arguments.names) if arguments.names else None
    wishes = Wishes(
        arguments.model, names, arguments.anchors, arguments.seed or 0, size_overrides(arguments)
    )
    project = init_project(arguments.dir, wishes)
    say(f"Read {project.format}. Wrote {project.data}, its lists and names, and {project.cfg}.\n")
    report = check_project(
        project.data, project.cfg, decodes=not arguments.quick, counting=counting
    )
    show(report)

    backbone = BACKBONES.get(arguments.model)
    say("\nCorrect the errors, then train:" if report.count("error") else "\nTo train:")
    if backbone and not any((folder / backbone).exists() for folder in (Path(), download_folder())):
        say(f"  {command_line('download', backbone)}")
    files = project.data, project.cfg, *filter(None, [backbone])
    say(f"  {command_line('detector', 'train', *files, '-map')}")
    return 1 if report.count("error") else 0
