"""`check`."""

import json
from argparse import Namespace
from collections import Counter

from darknet_py.cli.output.terminal import say
from darknet_py.cli.parser import size_overrides
from darknet_py.datasets.fingerprints import Fingerprints
from darknet_py.errors import DarknetError, Place
from darknet_py.projects.check.project import check_project
from darknet_py.projects.check.report import Report
from darknet_py.system.gpu_driver import may_have_gpu
from darknet_py.system.progress import progress_bar

_MOST_OF_A_TOPIC = 10
_MOST_ROWS = 100  # past this, the table leaves out the classes without examples
_SEVERITIES = ("note", "warning", "error")  # the worst stays on the screen


def run(arguments: Namespace) -> int:
    files = arguments.data, arguments.cfg, arguments.weights
    fingerprints = Fingerprints(not arguments.quick, progress_bar)
    report = check_project(*files, size_overrides(arguments), fingerprints, progress_bar)
    with report.step("device"):
        device = training_device(arguments.device, arguments.precision)
        report.add("note", "device", DarknetError(f"training will use {device}"))
    say(_as_json(report)) if arguments.json else show(report)
    return 1 if report.count("error") else 0


def training_device(device: str, precision: str) -> str:
    """What these flags choose, such as "cuda:0 (Tesla T4) in fp16"."""
    is_cpu = device == "cpu" or (device == "auto" and not may_have_gpu())
    if is_cpu and precision in ("auto", "fp32"):
        return "cpu in fp32"  # without importing torch, which takes seconds
    from darknet_py.nn.device.choice import describe_training_device

    return describe_training_device(device, precision)


def show(report: Report) -> None:
    """Prints the counts, and then the findings."""
    if splits := report.splits:
        say("".join(f"{name:>9}" for name in splits))
        say("".join(f"{split.images:9}" for split in splits.values()) + "  images")
        per_class = list(zip(*(x.per_class for x in splits.values()), strict=False))
        for number, counts in enumerate(per_class):
            if len(per_class) > _MOST_ROWS and not any(counts):
                continue
            name = report.names[number] if number < len(report.names) else number
            say("".join(f"{count:9}" for count in counts) + f"  {name}")
        say("")
    for severity in _SEVERITIES:
        seen: Counter[str] = Counter()
        for finding in (one for one in report.findings if one.severity == severity):
            seen[finding.topic] += 1
            if seen[finding.topic] <= _MOST_OF_A_TOPIC or finding.topic == "cfg":
                place = f"{Place(finding.file, finding.line)}: " if finding.file else ""
                say(f"{severity}: {place}{finding.message}")
        for topic, count in seen.items():
            if count > _MOST_OF_A_TOPIC and topic != "cfg":
                say(f"{severity}: {count - _MOST_OF_A_TOPIC} more {topic}; -json lists them all")
    if report.pictures:
        say(f"See {' and '.join(report.pictures)}.")
    say(f"Errors: {report.count('error')}. Warnings: {report.count('warning')}.")


def _as_json(report: Report) -> str:
    content = {
        "errors": report.count("error"),
        "warnings": report.count("warning"),
        "findings": [finding._asdict() for finding in report.findings],
        "names": report.names,
        "splits": {name: split._asdict() for name, split in report.splits.items()},
        "pictures": report.pictures,
    }
    return json.dumps(content, indent=1)
