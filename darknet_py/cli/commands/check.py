"""`check`."""

import json
from argparse import Namespace
from collections import Counter

from darknet_py.cli.output.terminal import say
from darknet_py.cli.parser import size_overrides
from darknet_py.datasets.fingerprints import Fingerprints
from darknet_py.errors import DarknetError, Place
from darknet_py.processes.gpu_driver import may_have_gpu
from darknet_py.progress import progress_bar
from darknet_py.projects.check.findings import CheckResult
from darknet_py.projects.check.project import check_project

_MOST_OF_A_TOPIC = 10
_MOST_ROWS = 100  # past this, the table leaves out the classes without examples
_SEVERITIES = ("note", "warning", "error")  # the worst stays on the screen


def run(arguments: Namespace) -> int:
    files = arguments.data, arguments.cfg, arguments.weights
    fingerprints = Fingerprints(not arguments.quick, progress_bar)
    result = check_project(*files, size_overrides(arguments), fingerprints, progress_bar)
    with result.step("device"):
        device = training_device(arguments.device, arguments.precision)
        result.add("note", "device", DarknetError(f"training will use {device}"))
    say(_as_json(result)) if arguments.json else show(result)
    return 1 if result.count("error") else 0


def training_device(device: str, precision: str) -> str:
    """What these flags choose, such as "cuda:0 (Tesla T4) in fp16"."""
    is_cpu = device == "cpu" or (device == "auto" and not may_have_gpu())
    if is_cpu and precision in ("auto", "fp32"):
        return "cpu in fp32"  # without importing torch, which takes seconds
    from darknet_py.nn.device.choice import describe_training_device

    return describe_training_device(device, precision)


def show(result: CheckResult) -> None:
    """Prints the counts, and then the findings."""
    if splits := result.splits:
        say("".join(f"{name:>9}" for name in splits))
        say("".join(f"{split.images:9}" for split in splits.values()) + "  images")
        per_class = list(zip(*(x.per_class for x in splits.values()), strict=False))
        for number, counts in enumerate(per_class):
            if len(per_class) > _MOST_ROWS and not any(counts):
                continue
            name = result.names[number] if number < len(result.names) else number
            say("".join(f"{count:9}" for count in counts) + f"  {name}")
        say("")
    for severity in _SEVERITIES:
        seen: Counter[str] = Counter()
        for finding in (one for one in result.findings if one.severity == severity):
            seen[finding.topic] += 1
            if seen[finding.topic] <= _MOST_OF_A_TOPIC or finding.topic == "cfg":
                place = f"{Place(finding.file, finding.line)}: " if finding.file else ""
                say(f"{severity}: {place}{finding.message}")
        for topic, count in seen.items():
            if count > _MOST_OF_A_TOPIC and topic != "cfg":
                say(f"{severity}: {count - _MOST_OF_A_TOPIC} more {topic}; -json lists them all")
    if result.pictures:
        say(f"See {' and '.join(result.pictures)}.")
    say(f"Errors: {result.count('error')}. Warnings: {result.count('warning')}.")


def _as_json(result: CheckResult) -> str:
    content = {
        "errors": result.count("error"),
        "warnings": result.count("warning"),
        "findings": [finding._asdict() for finding in result.findings],
        "names": result.names,
        "splits": {name: split._asdict() for name, split in result.splits.items()},
        "pictures": result.pictures,
    }
    return json.dumps(content, indent=1)
